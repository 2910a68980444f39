// REQUIRE prints the line number and exits with status 1 if its condition is false.
#pragma once

#include <stdio.h>
#include <stdlib.h>

#define REQUIRE(condition)                                          \
    do {                                                            \
        if (!(condition)) {                                         \
            fprintf(stderr, "line %d: %s\n", __LINE__, #condition); \
            exit(1);                                                \
        }                                                           \
    } while (0)
