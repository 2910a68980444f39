// Tensors: checkpoints, published slices, callbacks and groups.
// Link with -lpinbell-tensor; requires C++20.
//
// An invalid argument throws std::invalid_argument. A failed system call throws std::system_error,
// and a failed pinbell call pinbell::Error.
#pragma once

#include <pinbell/tensor/callbacks.hpp>
#include <pinbell/tensor/checkpoint.hpp>
#include <pinbell/tensor/group.hpp>
#include <pinbell/tensor/roster.hpp>
#include <pinbell/tensor/slices.hpp>
