#include "rendezvous/group_protocol.hpp"

#include "os/protocol.hpp"

namespace pinbell::rendezvous {

void append_note(std::string& list, std::string_view note) {
    list += os::encode_frame(static_cast<NoteLength>(note.size()), note);
}

std::vector<std::string> split_notes(std::string_view list) {
    std::vector<std::string> notes;
    while (const auto length = os::decode_header<NoteLength>(list))
        list.remove_prefix(notes.emplace_back(list.substr(0, *length)).size());
    return notes;
}

}  // namespace pinbell::rendezvous
