// The real librdmacm. It is loaded on the first rdma_* call, so other applications do not pay for
// it, and one that bundles its own version keeps it.
#pragma once

#include "cm/entry_points.hpp"

/// Returns null if librdmacm is not installed or has no device. Functions that it lacks are null.
const pinbell_cm_calls* get_rdmacm_calls();

/// Also returns null if librdmacm cannot open the kernel's interface. That test re-enters the
/// preload.
const pinbell_cm_calls* get_usable_rdmacm_calls();

bool is_in_librdmacm(const void* code);
