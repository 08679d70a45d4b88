# @package _global_
# All protocols on every built-in circuit
hydra:
  mode: MULTIRUN
  sweeper:
    params:
      +protocol: all
      circuit: ioi,ioi_name_movers,greater_than,induction,acronym,sva,ioi_edges
