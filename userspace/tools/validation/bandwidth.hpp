#pragma once

#include "participant.hpp"

namespace pinbell::validation {

// A bandwidth trial: messages flow one way, with as many in flight as the window allows. Both
// processes call it; the initiator's time runs until the last message has been received.
Seconds run_bandwidth_trial(Participant& participant, const Trial& trial);

}  // namespace pinbell::validation
