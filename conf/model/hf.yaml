description: Any Hugging Face name or local folder, as model.name
name: ???
bos: null
