// libpinbell-verbs.so has no code, only dependencies; see dlopen.cpp.
