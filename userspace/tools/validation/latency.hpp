#pragma once

#include "participant.hpp"

namespace pinbell::validation {

// A latency trial: one message at a time. Both processes call it. In the initiator it returns half
// the total round-trip time, or for READ the full round-trip time.
Seconds run_latency_trial(Participant& participant, const Trial& trial);

}  // namespace pinbell::validation
