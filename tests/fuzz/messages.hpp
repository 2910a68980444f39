// The parsers of the `messages` target, which covers the inter-process protocols.
#pragma once

#include "fuzz/target.hpp"

namespace fuzz {

// control_messages.cpp
void test_control_messages(std::string_view input);
Inputs make_control_message_seeds();
void test_cm_message(std::string_view packet);
Inputs make_cm_message_seeds();

// handshake.cpp
void test_handshake(std::string_view input);
Inputs make_handshake_seeds();

// slices.cpp
void test_tensor_index(std::string_view text);
Inputs make_tensor_index_seeds();
void test_publication(std::string_view input);
Inputs make_publication_seeds();

// groups.cpp
void test_member_spec(std::string_view bytes);
Inputs make_member_spec_seeds();
void test_message_channel(std::string_view input);
Inputs make_message_channel_seeds();
void test_group_state(std::string_view input);
Inputs make_group_state_seeds();

}  // namespace fuzz
