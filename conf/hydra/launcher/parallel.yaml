# Jobs side by side on this machine. Needs the joblib extra. Each worker holds its own copy of the model.
defaults:
  - joblib

n_jobs: 2
