"""AMD machine code as text: one parser, and the gate and the cycle model that use it."""
