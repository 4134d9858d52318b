# A GPU for a CNN if there is one, else the CPU.
name: auto
