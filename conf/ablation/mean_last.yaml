description: The mean at the prompts' last token, used at every position
name: mean_last
