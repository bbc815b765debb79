# One table from R's BayesFactor at its defaults, for jzs.py.
# Arguments: data.csv, the formula, the number of timed runs, results.csv.
suppressMessages(library(BayesFactor))
arguments <- commandArgs(trailingOnly = TRUE)
data <- read.csv(arguments[1], stringsAsFactors = TRUE)
formula <- as.formula(arguments[2])

table_of <- function(formula, data) {
  if ("ID" %in% names(data)) {
    anovaBF(formula, data, whichRandom = "ID", progress = FALSE)
  } else {
    regressionBF(formula, data, progress = FALSE)
  }
}

# R loads methods on their first use, which is no part of the comparison.
set.seed(1)
invisible(table_of(extra ~ group + ID, sleep))
invisible(table_of(mpg ~ wt + hp, mtcars))

seconds <- Inf
for (run in seq_len(as.integer(arguments[3]))) {
  start <- Sys.time()
  result <- table_of(formula, data)
  seconds <- min(seconds, as.numeric(Sys.time() - start, units = "secs"))
}
factors <- extractBF(result, logbf = TRUE)
write.csv(
  data.frame(model = rownames(factors), log_bf = factors$bf, seconds = seconds),
  arguments[4],
  row.names = FALSE
)
