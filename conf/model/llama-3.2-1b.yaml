description: Llama 3.2 1B Instruct. Gated (needs hf auth login), and untried
name: meta-llama/Llama-3.2-1B-Instruct
