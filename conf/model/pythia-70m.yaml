description: Pythia 70M, 6 layers of 8 heads
name: EleutherAI/pythia-70m
