# Writes cox.json: Rscript make_cox.R, in this folder. It needs survival, glmnet and jsonlite.
library(survival)
library(glmnet)

d <- na.omit(lung[c("inst", "time", "status", "age", "sex", "ph.ecog", "wt.loss")])
d$month <- ceiling(d$time / 30)
d$w <- 1 + d$age %% 3 / 2
tight <- coxph.control(eps = 1e-11, toler.chol = 1e-13)
new <- data.frame(age = c(50, 70), sex = c(1, 2), ph.ecog = c(0, 2), wt.loss = c(0, 10))
described <- function(fit) list(coef = coef(fit), se = sqrt(diag(fit$var)), llf = fit$loglik[2])

plain <- coxph(Surv(time, status) ~ age + sex + ph.ecog + wt.loss, d, control = tight)
tied <- Surv(month, status) ~ age + ph.ecog + wt.loss + strata(sex)
weighted <- coxph(tied, d, weights = w, robust = FALSE, control = tight)
curves <- summary(survfit(weighted, new), times = c(3, 12, 24))
# coxph's penalty is theta / 2 times the squared coefficients, against one log-likelihood.
ridged <- coxph(
  Surv(month, status) ~ ridge(age, ph.ecog, wt.loss, theta = 40, scale = FALSE) + sex, d,
  control = tight
)
risk <- predict(plain, new, type = "lp", se.fit = TRUE, reference = "sample")

flowers <- glmnet(
  as.matrix(iris[1:4]), iris$Species, "multinomial", alpha = 0, lambda = c(1, 0.3, 0.05),
  thresh = 1e-16
)

jsonlite::write_json(
  list(
    plain = described(plain),
    risk = list(lp = risk$fit, se = risk$se.fit),
    weighted = described(weighted),
    survival = curves$surv,
    robust = described(coxph(tied, d, weights = w, robust = TRUE, control = tight)),
    cluster = described(coxph(tied, d, weights = w, cluster = inst, control = tight)),
    ridged = c(described(ridged), list(sampling = sqrt(diag(ridged$var2)), edf = sum(ridged$df))),
    concordance = concordance(
      Surv(month, status) ~ ph.ecog + strata(sex), d, weights = w, reverse = TRUE
    )$concordance,
    iris = sapply(coef(flowers, s = 0.05), as.numeric)
  ),
  "cox.json", digits = NA, auto_unbox = TRUE
)
