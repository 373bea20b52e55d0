# Writes validation.json: Rscript make_validation.R, in this folder. It needs rms, MASS and jsonlite.
library(rms)

train <- MASS::Pima.tr
cohort <- MASS::Pima.te
knots <- c(80, 110, 140, 180)
dd <- datadist(train)
options(datadist = "dd")
fit <- lrm(type ~ rcs(glu, knots) + bmi * age, train, eps = 1e-12)
linear <- predict(fit, cohort)
y <- as.numeric(cohort$type == "Yes")
scores <- val.prob(logit = linear, y = y, pl = FALSE)
tight <- glm.control(1e-13)
step <- function(from, to) {
  found <- contrast(fit, to, from)
  exp(c(found$Contrast, found$Lower, found$Upper))
}
curve <- lrm(y ~ rcs(linear, quantile(linear, c(0.05, 0.275, 0.5, 0.725, 0.95))), eps = 1e-12)
ends <- predict(curve, data.frame(linear = qlogis(quantile(plogis(linear), c(0.01, 0.99)))), se.fit = TRUE)

jsonlite::write_json(
  list(
    brier = scores[["Brier"]],
    auc = somers2(linear, y)[["C"]],  # val.prob rounds the predictions for its own.
    calibration_slope = coef(glm(y ~ linear, binomial, control = tight))[[2]],
    rms_slope = scores[["Slope"]],
    calibration_intercept = coef(glm(y ~ offset(linear), binomial, control = tight))[[1]],
    ratios = rbind(
      step(list(glu = 100), list(glu = 190)),
      step(list(bmi = 25, age = 40), list(bmi = 30, age = 40))
    ),
    curve = plogis(ends$linear.predictors + outer(ends$se.fit, qnorm(c(0.5, 0.025, 0.975))))
  ),
  "validation.json", digits = NA, auto_unbox = TRUE, pretty = TRUE
)
