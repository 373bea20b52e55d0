# Writes mixed.json. Run from this folder: Rscript make_mixed.R
# Needs lme4, clubSandwich and jsonlite. The data are lme4's sleepstudy and R's ChickWeight.
suppressMessages({library(lme4); library(clubSandwich)})
tight <- lmerControl(optimizer = "bobyqa", optCtrl = list(rhoend = 1e-12))
described <- function(fit, cluster) list(
  coef = unname(fixef(fit)),
  se = unname(sqrt(diag(as.matrix(vcovCR(fit, cluster, type = "CR1S")))))
)
chicks <- as.data.frame(ChickWeight)
chicks$Chick <- factor(as.character(chicks$Chick))
chicks$pen <- as.integer(as.character(chicks$Chick)) %/% 3
growth <- lmer(log(weight) ~ Diet + Time + (1 | Chick), chicks, control = tight)

jsonlite::write_json(list(
  versions = sapply(c("lme4", "clubSandwich"), function(p) format(packageVersion(p)), simplify = FALSE),
  intercept = described(growth, chicks$Chick),
  within_pens = described(growth, chicks$pen),
  slope = described(lmer(Reaction ~ Days + (0 + Days | Subject), sleepstudy, control = tight), sleepstudy$Subject)
), "mixed.json", digits = I(15), auto_unbox = TRUE)
