description: DistilGPT2, 6 layers of 12 heads
name: distilbert/distilgpt2
