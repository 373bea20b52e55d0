# Writes adjusted.json. Run from this folder: Rscript make_adjusted.R
# Needs clubSandwich, lme4 and jsonlite. The data are R's ChickWeight, in uneven pens.
suppressMessages({library(clubSandwich); library(lme4)})
chicks <- as.data.frame(ChickWeight)
chicks$pen <- floor(sqrt(6 * as.integer(as.character(chicks$Chick))))
chicks$heavy <- as.integer(chicks$weight > 50 + 7 * chicks$Time)
tight <- lmerControl(optimizer = "bobyqa", optCtrl = list(rhoend = 1e-12))
described <- function(fit) {
  covariance <- vcovCR(fit, chicks$pen, type = "CR3")
  singly <- coef_test(fit, covariance)
  jointly <- Wald_test(fit, constrain_zero(2:4), covariance, test = "HTZ")
  list(se = singly$SE, df = singly$df_Satt, p = singly$p_Satt,
       joint = c(jointly$Fstat, jointly$df_denom, jointly$p_val))
}
exact <- glm.control(epsilon = 1e-14)

jsonlite::write_json(list(
  versions = sapply(c("lme4", "clubSandwich"), function(p) format(packageVersion(p)), simplify = FALSE),
  linear = described(lm(log(weight) ~ Diet + Time, chicks)),
  logistic = described(glm(heavy ~ Diet + Time, binomial, chicks, control = exact)),
  poisson = described(glm(weight ~ Diet + Time, poisson, chicks, control = exact)),
  random = described(lmer(log(weight) ~ Diet + Time + (1 | pen), chicks, control = tight))
), "adjusted.json", digits = I(15), auto_unbox = TRUE)
