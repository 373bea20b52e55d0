# Writes correlated.json: Rscript make_correlated.R, in this folder. It needs lmerTest, glmmTMB and
# jsonlite.
library(lmerTest)
library(glmmTMB)
# lme4 can stop at a false boundary, as on ChickWeight, so each fit is the best of several searches.
searches <- list(
  lmerControl("bobyqa", optCtrl = list(rhoend = 1e-10)),
  lmerControl("bobyqa", optCtrl = list(rhobeg = 1, rhoend = 1e-10)),
  lmerControl("nloptwrap", optCtrl = list(ftol_abs = 1e-14, xtol_abs = 1e-12, xtol_rel = 1e-12)),
  lmerControl("Nelder_Mead", optCtrl = list(FtolAbs = 1e-13, XtolRel = 1e-12, maxfun = 1e5))
)
best <- function(formula, data, reml = TRUE) {
  data <- as.data.frame(data)
  weights <- if (is.null(data[["w"]])) rep(1, nrow(data)) else data[["w"]]
  fits <- lapply(searches, function(search) do.call(lmer, list(formula, data, reml, search, weights = weights)))
  fits[[which.max(sapply(fits, logLik))]]
}

variances <- function(parts) unname(unlist(lapply(parts, diag)))
correlations <- function(parts) {
  I(unname(unlist(lapply(parts, function(part) attr(part, "correlation")[lower.tri(part)]))))
}
likelihoods <- function(fit) c(logLik(fit), AIC(fit), BIC(fit))

linear <- function(formula, data) {
  fit <- best(formula, data)
  tests <- ranova(fit)[-1, ]
  list(
    table = unname(coef(summary(fit))), variances = sort(c(variances(VarCorr(fit)), sigma(fit)^2)),
    correlations = correlations(VarCorr(fit)), fitted = head(fitted(fit)),
    anova = unname(as.matrix(anova(fit, type = 2)[3:6])),
    likelihoods = likelihoods(best(formula, data, FALSE)),
    tests = unname(as.matrix(tests[c("LRT", "Df")])), leverages = unname(head(hatvalues(fit)))
  )
}
gappy <- transform(sleepstudy, w = 1 + Days %% 3)[-c(3:9, 47, 100:108, 171:176), ]
machines <- transform(nlme::Machines, Worker = factor(as.integer(as.character(Worker))))[-c(2, 20, 21), ]
lmers <- list(
  sleep = linear(Reaction ~ Days + (Days | Subject), sleepstudy),
  gappy = linear(Reaction ~ Days + (Days | Subject), gappy),
  chicks = linear(weight ~ Time + factor(Diet) + (Time | Chick), ChickWeight),
  curved = linear(weight ~ Time + I(Time^2) + (poly(Time, 2) | Chick), ChickWeight),
  levels = linear(score ~ Machine + (0 + Machine | Worker), machines),
  contrasts = linear(score ~ Machine + (Machine | Worker), machines),
  nested = linear(pixel ~ day + I(day^2) + (day | Dog) + (1 | Dog:Side), nlme::Pixel),
  singular = linear(yield ~ nitro + (nitro | Block), nlme::Oats)
)

# glmmTMB's REML is Laplace's approximation over the fixed coefficients too.
exact <- glmerControl("bobyqa", optCtrl = list(rhoend = 1e-9), tolPwrss = 1e-12)
generalised <- function(formula, data, family, canonical = TRUE) {
  fit <- glmmTMB(formula, data, family, REML = TRUE)
  most <- if (canonical) glmer(formula, data, family, control = exact) else glmmTMB(formula, data, family)
  parts <- VarCorr(fit)$cond
  list(
    coef = unname(fixef(fit)$cond), variances = I(variances(parts)),
    correlations = correlations(parts), likelihoods = likelihoods(most)
  )
}
seizures <- y ~ period + lbase + (period | subject)
glmers <- list(
  poisson = generalised(seizures, MASS::epil, poisson),
  binomial = generalised(cbind(incidence, size - incidence) ~ period + (1 | herd), cbpp, binomial),
  binary = generalised(r2 ~ Anger + situ + (situ | id) + (1 | item), VerbAgg[as.integer(VerbAgg$id) <= 60, ], binomial),
  negative = generalised(y ~ period + lbase + (1 | subject), MASS::epil, nbinom2, FALSE),
  gamma = generalised(Reaction ~ Days + (Days | Subject), sleepstudy, Gamma("log"), FALSE)
)

groups <- coef(best(Reaction ~ Days + (Days | Subject), sleepstudy))$Subject
jsonlite::write_json(
  c(lmers, glmers, list(groups = unname(as.matrix(groups)))), "correlated.json",
  digits = 12, auto_unbox = TRUE
)
