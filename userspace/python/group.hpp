#pragma once

#include <pybind11/pybind11.h>

/// Adds Group, Roster and their related types to `module`.
void bind_groups(pybind11::module_& module);
