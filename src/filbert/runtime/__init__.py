"""The C that is linked with the kernels into one library, and the toolchain for all of filbert's C."""
