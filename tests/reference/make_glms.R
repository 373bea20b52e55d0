# Writes glms.json. Run from this folder: Rscript make_glms.R
# Needs MASS, mgcv, glmnet, sandwich and jsonlite. The data are R's mtcars, and MASS's.
suppressMessages({library(MASS); library(mgcv); library(glmnet); library(sandwich)})
tight <- list(epsilon = 1e-14, maxit = 200)
table_of <- function(m) unname(coef(summary(m))[, c(1, 2, 4)])
nb <- glm.nb(Days ~ Eth + Sex + Age + Lrn, quine, control = glm.control(1e-12, 200))
costs <- glm(mpg ~ wt + hp, Gamma("log"), mtcars, control = tight)
logit <- glm(am ~ drat + qsec, binomial, mtcars, control = tight)
X <- as.matrix(mtcars[c("disp", "hp", "drat", "wt", "qsec")]); engine <- X[, 1:2]; body <- X[, 3:5]
by_reml <- function(y, family) {
  m <- gam(y ~ X, family = family, method = "REML", paraPen = list(X = list(diag(5))))
  list(lam = unname(m$sp), params = unname(coef(m)))
}
per_term <- function(y, family) unname(coef(gam(y ~ engine + body, family = family, method = "REML",
  paraPen = list(engine = list(diag(2)), body = list(diag(3))))))
net <- function(y, ...) as.numeric(coef(glmnet(X, y, thresh = 1e-20, maxit = 1e8, ...)))

jsonlite::write_json(list(
  quasipoisson = table_of(glm(Days ~ Eth + Sex + Age + Lrn, quasipoisson, quine, control = tight)),
  quasibinomial = table_of(glm(cbind(Menarche, Total - Menarche) ~ Age, quasibinomial, menarche, control = tight)),
  nb = list(table = table_of(nb), theta = nb$theta, aic = AIC(nb)),
  robust = list(HC3 = unname(vcovHC(costs, "HC3")), cluster = unname(vcovCL(costs, mtcars$carb, type = "HC1")),
                HAC = unname(NeweyWest(costs, 2, prewhite = FALSE))),
  influence = unname(cbind(hatvalues(logit), rstudent(logit), cooks.distance(logit))),
  reml = list(gamma = by_reml(mtcars$mpg, Gamma("log")), probit = by_reml(1 * (mtcars$carb %in% 3:4), binomial("probit"))),
  per_term = list(gamma = per_term(mtcars$mpg, Gamma("log")), poisson = per_term(mtcars$carb, poisson)),
  glmnet = list(binomial = net(mtcars$am, family = "binomial", alpha = 0, lambda = 0.1),
                poisson = net(mtcars$carb, family = "poisson", alpha = 0, lambda = 0.1),
                lasso = net(mtcars$am, family = "binomial", lambda = 0.03),
                net = net(mtcars$carb, family = "poisson", alpha = 0.5, lambda = 0.1))
), "glms.json", digits = I(15), auto_unbox = TRUE)
