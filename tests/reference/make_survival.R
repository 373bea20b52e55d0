# Writes survival.json: Rscript make_survival.R, in this folder. It needs survival, riskRegression
# and jsonlite.
library(survival)
tight <- coxph.control(eps = 1e-11, toler.chol = 1e-13)

described <- function(fit, new, times) {
  curves <- summary(survfit(fit, new), times = times)
  tests <- sapply(c("km", "rank", "identity", "log"), function(name) {
    cox.zph(fit, name)$table[, "chisq"]
  }, simplify = FALSE)
  list(
    coef = coef(fit), se = sqrt(diag(fit$var)), llf = fit$loglik[2],
    martingale = head(resid(fit), 25), deviance = head(resid(fit, "deviance"), 25),
    schoenfeld = head(resid(fit, "schoenfeld"), 12), tests = tests,
    curves = cbind(c(curves$surv), c(curves$lower), c(curves$upper)),
    concordance = concordance(fit)$concordance
  )
}

# Recurrent infections, with starts, ties, strata and weights.
g <- transform(cgd, begin = floor(tstart / 10), end = ceiling(tstop / 10), w = 1 + age %% 3 / 2)
spells <- Surv(begin, end, status) ~ treat + age + hos.cat + strata(sex)
children <- g[c(1, 4), ]
fits <- list(
  efron = coxph(spells, g, weights = w, robust = FALSE, control = tight),
  breslow = coxph(spells, g, weights = w, robust = FALSE, ties = "breslow", control = tight),
  plain = coxph(Surv(end, status) ~ treat + age + hos.cat + strata(sex), g, control = tight),
  robust = coxph(spells, g, cluster = seq_along(id), control = tight),
  clustered = coxph(spells, g, cluster = id, control = tight)
)
ridged <- coxph(
  Surv(begin, end, status) ~ ridge(age, height, weight, theta = 900, scale = FALSE) + treat, g,
  ties = "breslow", control = tight
)
scaled <- cox.zph(coxph(Surv(tstop, status) ~ treat + age, g, control = tight))

# A model of the Rotterdam cohort, scored on the German one.
developed <- coxph(Surv(rtime, recur) ~ age + log1p(nodes) + log1p(pgr), rotterdam, x = TRUE, control = tight)
cohort <- transform(gbsg, rtime = rfstime, recur = status)
times <- c(730, 1825)
risks <- 1 - t(summary(survfit(developed, cohort), times = times)$surv)
scored <- riskRegression::Score(
  list(risks), Surv(rtime, recur) ~ 1, cohort, times = times, null.model = FALSE
)
observed <- 1 - summary(survfit(Surv(rtime, recur) ~ 1, cohort), times = times)$surv
score <- coxph(Surv(rtime, recur) ~ offset(nodes / 20), cohort)

# The model of notebooks/survival.ipynb, with its columns scaled as the penalty needs.
columns <- ~ age + meno + I(size > 20) + I(size > 50) + grade + log1p(nodes) + log1p(pgr) + hormon
first <- transform(
  rotterdam, size = c(10, 30, 60)[size], years = ifelse(recur, rtime, dtime) / 365.25,
  event = pmax(recur, death)
)
spread <- apply(model.matrix(columns, first)[, -1], 2, function(x) sqrt(mean((x - mean(x))^2)))
first$X <- t(t(model.matrix(columns, first)[, -1]) / spread)
second <- transform(gbsg, years = rfstime / 365.25, event = status)
second$X <- t(t(model.matrix(columns, second)[, -1]) / spread)
shrunk <- coxph(Surv(years, event) ~ ridge(X, theta = 50, scale = FALSE), first, control = tight)
five <- summary(survfit(shrunk, second), times = 5)
notebook <- riskRegression::Score(
  list(1 - c(five$surv)), Surv(years, event) ~ 1, second, times = 5, null.model = FALSE
)

jsonlite::write_json(
  c(
    lapply(fits, described, children, c(5, 20, 30)),
    list(
      ridged = list(coef = coef(ridged), se = sqrt(diag(ridged$var))),
      scaled = list(x = scaled$x, y = scaled$y[, 2], variance = scaled$var[2, 2]),
      cohort = list(
        brier = scored$Brier$score$Brier, auc = scored$AUC$score$AUC,
        observed_expected = observed / colMeans(risks)
      ),
      notebook = list(
        coef = coef(shrunk) / spread, five = cbind(c(five$surv), c(five$lower), c(five$upper))[1:3, ],
        scores = c(notebook$Brier$score$Brier, notebook$AUC$score$AUC),
        tests = cox.zph(coxph(update(columns, Surv(years, event) ~ .), first, control = tight))$table[, 1]
      ),
      offset = list(
        llf = score$loglik, martingale = head(resid(score)),
        concordance = concordance(Surv(rtime, recur) ~ nodes, cohort, reverse = TRUE)$concordance
      )
    )
  ),
  "survival.json", digits = 12, auto_unbox = TRUE
)
