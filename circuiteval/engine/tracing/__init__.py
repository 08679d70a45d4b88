"""Where in the residual stream an answer is recalled: causal traces and the logit lens."""
