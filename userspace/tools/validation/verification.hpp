#pragma once

#include "participant.hpp"

namespace pinbell::validation {

// Transfers a test pattern into every slot. The receiver throws unless every byte of its buffer,
// including the guard bytes, has the expected value. Both processes call it.
void verify_operation(Participant& participant, Operation operation);

}  // namespace pinbell::validation
