# Writes by_level.json. Run from this folder: Rscript make_by_level.R
# Needs mgcv and jsonlite. The data are R's ChickWeight.
suppressMessages(library(mgcv))
chicks <- as.data.frame(ChickWeight)
new <- expand.grid(Time = c(1, 11, 20), Diet = levels(chicks$Diet))
described <- function(m) {
  found <- predict(m, new, se.fit = TRUE)
  list(edf = unname(summary(m)$edf), fit = as.numeric(found$fit), se = as.numeric(found$se.fit))
}
fitted <- function(left, ...) {
  right <- quote(Diet + s(Time, by = Diet, bs = "ps", k = 6))
  described(gam(as.formula(call("~", left, right)), data = chicks, method = "REML", ...))
}
jsonlite::write_json(list(
  version = format(packageVersion("mgcv")),
  linear = fitted(quote(log(weight))), poisson = fitted(quote(weight), family = poisson)
), "by_level.json", digits = I(15), auto_unbox = TRUE)
