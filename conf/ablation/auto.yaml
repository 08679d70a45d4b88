description: The one that the circuit was found under, or else mean
name: auto
