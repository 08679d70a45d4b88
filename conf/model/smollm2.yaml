description: SmolLM2 135M Instruct, 30 layers of 9 heads
name: HuggingFaceTB/SmolLM2-135M-Instruct
