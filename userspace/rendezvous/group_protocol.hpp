// The messages between members and their launcher. Members send none to each other.
#pragma once

#include <pinbell/tensor/group.hpp>

namespace pinbell::rendezvous {

constexpr uint64_t protocol_version = 1;
constexpr uint32_t max_member_count = 1000;

/// The environment variables of a member.
constexpr const char* launcher_variable = "PINBELL_GROUP";  // a ServerUri
constexpr const char* rank_variable = "PINBELL_RANK";
constexpr const char* size_variable = "PINBELL_SIZE";
constexpr const char* restarts_variable = "PINBELL_RESTARTS";

/// A member's handshake message. `restarts` distinguishes it from earlier processes of its rank.
struct MemberHello {
    uint64_t protocol;
    uint32_t rank;
    uint32_t restarts;
};

/// The launcher's handshake message.
struct LauncherHello {
    uint64_t protocol;
    uint64_t heartbeat_ms;
};

enum class MessageKind : uint32_t {
    // From a member.
    heartbeat,
    join,
    barrier,
    exchange,    // body: the note
    checkpoint,  // body: the note
    leave,
    // From the launcher.
    formed,   // body: a list with the last checkpoint's note, if any
    result,   // body: the list of notes after an exchange
    changed,  // body: the reason
};

struct MessageHeader {
    MessageKind kind;
    uint32_t replacements;
    uint64_t epoch;
};

struct Message {
    MessageHeader header;
    std::string body;
};

/// In a list, each note has a length prefix.
using NoteLength = uint16_t;

constexpr size_t get_max_list_bytes(size_t note_count) {
    return note_count * (sizeof(NoteLength) + tensor::Group::max_note_bytes);
}

void append_note(std::string& list, std::string_view note);
std::vector<std::string> split_notes(std::string_view list);

}  // namespace pinbell::rendezvous
