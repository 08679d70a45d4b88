description: Any Hugging Face name, TransformerLens alias or local folder, as model.name
name: ???
