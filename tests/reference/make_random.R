# Writes random.json: Rscript make_random.R, in this folder. It needs lmerTest, mgcv, survival and
# jsonlite.
library(lmerTest)
library(mgcv)
library(survival)
tight <- lmerControl(optimizer = "bobyqa", optCtrl = list(rhoend = 1e-10))

described <- function(fit) {
  parts <- as.data.frame(VarCorr(fit))
  list(
    table = unname(coef(summary(fit))), variances = sort(parts$vcov),
    fitted = head(fitted(fit)), anova = if (length(fixef(fit)) > 1) unname(as.matrix(anova(fit, type = 2)[3:6]))
  )
}
sleep <- transform(sleepstudy, w = 1 + Days %% 3)[-c(3, 4, 5, 47, 100), ]
oats <- MASS::oats[-c(2, 30, 31), ]
lmers <- list(
  sleep = lmer(Reaction ~ Days + (Days || Subject), sleepstudy, control = tight),
  weighted = lmer(Reaction ~ Days + (Days || Subject), sleep, weights = w, control = tight),
  nested = lmer(Y ~ N + V + (1 | B / V), oats, control = tight),
  crossed = lmer(diameter ~ (1 | plate) + (1 | sample), Penicillin[-(1:4), ], control = tight),
  ratings = lmer(y ~ (1 | s) + (1 | d), InstEval, control = tight)
)

exact <- gam.control(epsilon = 1e-12, newton = list(conv.tol = 1e-10))
smoothed <- function(formula, data, family, ...) {
  fit <- gam(formula, family, data, method = "REML", control = exact, ...)
  own <- seq_len(fit$nsdf)
  list(
    coef = unname(coef(fit)[own]), se = sqrt(diag(fit$Vp))[own], lams = unname(fit$sp),
    edf = sum(fit$edf), effects = unname(coef(fit)[-own][1:5]),
    errors = sqrt(diag(fit$Vp))[-own][1:5], scale = fit$reml.scale,
    rows = lapply(predict(fit, head(data, 3), se.fit = TRUE), as.vector),
    theta = if (is.null(fit$family$getTheta)) NA else fit$family$getTheta(TRUE)
  )
}
ticks <- transform(grouseticks, X = I(cbind(cHEIGHT / 10, (cHEIGHT / 30)^2, YEAR == 96)))
random <- TICKS ~ X + s(BROOD, bs = "re") + s(LOCATION, bs = "re")
gams <- list(
  binomial = smoothed(cbind(incidence, size - incidence) ~ period + s(herd, bs = "re"), cbpp, binomial),
  poisson = smoothed(random, ticks, poisson, paraPen = list(X = list(diag(3)))),
  negative = smoothed(TICKS ~ X + s(LOCATION, bs = "re"), ticks, nb()),
  gamma = smoothed(Reaction ~ Days + s(Subject, bs = "re"), sleepstudy, Gamma("log")),
  given = smoothed(
    update(random, log1p(.) ~ .), ticks, gaussian, paraPen = list(X = list(diag(3), sp = 500))
  ),
  joint = smoothed(update(random, log1p(.) ~ .), ticks, gaussian, paraPen = list(X = list(diag(3))))
)
kidneys <- transform(kidney, id = factor(id), time = time + seq_along(time) / 1000)
frail <- gam(
  time ~ age + sex + s(id, bs = "re"), cox.ph, kidneys, weights = status, method = "REML",
  control = exact
)

jsonlite::write_json(
  c(
    lapply(lmers, described), gams,
    list(
      effects = ranef(lmers$sleep)$Subject[1:5, ],
      cox = list(coef = coef(frail)[1:2], se = sqrt(diag(frail$Vp))[1:2], lam = frail$sp)
    )
  ),
  "random.json", digits = 12, auto_unbox = TRUE
)
