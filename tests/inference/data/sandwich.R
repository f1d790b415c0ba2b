# Writes sandwich.json: weights, counts and an offset together, under every covariance. Run from this folder.
library(sandwich)
library(jsonlite)
set.seed(1)
n <- 40
X <- round(matrix(rnorm(2 * n), n), 2)
offset <- round(rnorm(n) / 2, 2)
trials <- sample(6, n, replace = TRUE)
weights <- sample(8, n, replace = TRUE) / 2
groups <- sample(9, n, replace = TRUE)
y <- rbinom(n, trials, plogis(X %*% c(1, -0.5) + offset))
fit <- glm(cbind(y, trials - y) ~ X + offset(offset), binomial, weights = weights, epsilon = 1e-15)
fit <- update(fit, start = coef(fit))  # glm keeps the working weights of its last but one step
cov <- sapply(paste0("HC", 0:3), function(type) vcovHC(fit, type), simplify = FALSE)
cov <- c(cov, list(classical = vcov(fit), cluster = vcovCL(fit, cluster = groups)))
link <- predict(fit, se.fit = TRUE)
expected <- list(
  coef = unname(coef(fit)), cov = cov, loglik = as.numeric(logLik(fit)), aic = AIC(fit), bic = BIC(fit),
  deviance = deviance(fit), null_deviance = fit$null.deviance, link = unname(link$fit), link_se = unname(link$se.fit)
)
source <- list(data = "simulated by sandwich.R", versions = c(R.version.string, paste("sandwich", packageVersion("sandwich"))))
write_json(
  list(source = source, X = X, y = y, trials = trials, weights = weights, offset = offset, groups = groups, expected = expected),
  "sandwich.json", digits = NA, auto_unbox = TRUE
)
