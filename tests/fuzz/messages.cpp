#include "fuzz/messages.hpp"

namespace fuzz {
namespace {

constexpr Parser message_parsers[] = {
    {'l', "control_messages", test_control_messages, make_control_message_seeds, 1600},
    {'c', "connection_manager", test_cm_message, make_cm_message_seeds, 8000},
    {'m', "handshakes", test_handshake, make_handshake_seeds, 2400},
    {'d', "tensor_indexes", test_tensor_index, make_tensor_index_seeds, 12000},
    {'p', "publications", test_publication, make_publication_seeds, 6000},
    {'o', "member_specs", test_member_spec, make_member_spec_seeds, 8000},
    {'n', "message_channels", test_message_channel, make_message_channel_seeds, 2000},
    {'a', "group_states", test_group_state, make_group_state_seeds, 12000},
};

}  // namespace

const Target messages{"messages", message_parsers};

}  // namespace fuzz
