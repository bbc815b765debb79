# Fit one mixed model with lme4 or glmmTMB at their defaults, and print one line of JSON.
#   Rscript peers.R PEER CSV FORMULA FAMILY
args <- commandArgs(trailingOnly = TRUE)
peer <- args[1]
suppressPackageStartupMessages(library(peer, character.only = TRUE))
run <- function(formula, data, family) {
  if (peer == "glmmTMB") {
    glmmTMB(formula, data, family)
  } else if (family == "gaussian") {
    lmer(formula, data)
  } else {
    glmer(formula, data, family)
  }
}
invisible(run(extra ~ group + (1 | ID), sleep, "gaussian"))

data <- read.csv(args[2])
for (name in intersect(names(data), c("g", "h", "k"))) data[[name]] <- factor(data[[name]])
times <- c()
while (length(times) < 5 && sum(times) < 1) {
  times <- c(times, system.time(fit <- run(as.formula(args[3]), data, args[4]))[["elapsed"]])
}
part <- function(x) if (peer == "glmmTMB") x$cond else x
estimates <- as.list(part(fixef(fit))[-1])
for (name in names(part(VarCorr(fit)))) {
  sds <- attr(part(VarCorr(fit))[[name]], "stddev")
  labels <- if (length(sds) == 1) "" else paste0("[", gsub("[()]", "", names(sds)), "]")
  estimates[paste0(name, ".sd", labels)] <- sds
}
peak <- as.numeric(gsub("\\D", "", grep("^VmHWM", readLines("/proc/self/status"), value = TRUE)))
result <- list(seconds = median(times), megabytes = peak / 1024, estimates = estimates)
cat(jsonlite::toJSON(result, auto_unbox = TRUE, digits = 8), "\n")
