# Writes limits.json. Run from this folder: Rscript make_limits.R
# Needs glmnet, survival and jsonlite. The data are R's mtcars.
suppressMessages({library(glmnet); library(survival)})
X <- as.matrix(mtcars[c("cyl", "disp", "drat", "wt", "qsec")])
limited <- function(y, family) {
  as.numeric(coef(glmnet(X, y, family, alpha = 0, lambda = 0.05, lower.limits = c(0, -1, 0, -0.3, -1),
                         upper.limits = c(1, 1, 0.2, 1, 0), thresh = 1e-22, maxit = 1e8)))
}
jsonlite::write_json(list(
  version = format(packageVersion("glmnet")),
  binomial = limited(mtcars$am, "binomial"), poisson = limited(mtcars$carb, "poisson"),
  cox = limited(Surv(mtcars$hp + seq(32) / 100, mtcars$carb > 1), "cox")
), "limits.json", digits = I(15), auto_unbox = TRUE)
