// The messages between a launcher, its supervisors and its members.
#include <sys/mman.h>
#include <unistd.h>

#include <map>
#include <set>

#include "fuzz/device.hpp"
#include "fuzz/messages.hpp"
#include "launch/group_state.hpp"
#include "launch/member_spec.hpp"
#include "rendezvous/message_channel.hpp"

namespace fuzz {
namespace {

using namespace pinbell;
using namespace pinbell::rendezvous;
using launch::GroupState;
using launch::MemberSpec;

constexpr size_t max_note_bytes = tensor::Group::max_note_bytes;

/// An event of one rank. Any other value is the kind of a message from that rank.
enum Event : uint8_t {
    connect_event = 'd',
    disconnect_event = 'c',
    restart_event = 'r',
    heartbeat_event = 'b'
};

struct Step {
    uint8_t event;
    uint8_t rank;
    uint8_t staleness;  // of a message's epoch, or of a connecting member's restart count
};

/// Models a group's members, and checks each broadcast against the messages that they have sent.
class GroupModel {
public:
    static constexpr uint32_t size = 3;

    GroupModel() {
        for (uint32_t rank = 0; rank < size; ++rank) state_.reserve_rank(rank);
    }

    void apply_step(const Step& step, std::string_view note) {
        const uint32_t rank = step.rank % size;
        if (step.event == connect_event) return connect_rank(rank, step.staleness);
        if (step.event == disconnect_event)
            return remove_rank(rank), state_.handle_disconnect(rank);
        if (step.event == restart_event) return restart_rank(rank);
        if (step.event != heartbeat_event)
            return send_message(
                rank, {{MessageKind{step.event}, 0, epoch_ - step.staleness}, std::string(note)});
        for (const uint32_t unresponsive : state_.count_missed_heartbeats())
            remove_rank(unresponsive);
    }

private:
    void connect_rank(uint32_t rank, uint32_t staleness) {
        if (!state_.try_join({protocol_version, rank, restarts_[rank] - staleness})) return;
        expect(staleness == 0 && connected_.insert(rank).second,
               "only a rank's current process connects, and only once");
    }

    void remove_rank(uint32_t rank) {
        connected_.erase(rank);
        joining_.erase(rank);
    }

    void restart_rank(uint32_t rank) {
        remove_rank(rank);
        state_.release_rank(rank, "has died");
        expect(!is_formed_, "a member's exit is broadcast");
        restarts_[rank] = state_.reserve_rank(rank);
    }

    void send_message(uint32_t rank, const Message& message) {
        const MessageKind kind = message.header.kind;
        if (connected_.contains(rank)) {
            if (kind == MessageKind::join) joining_.insert(rank);
            if (kind == MessageKind::leave) remove_rank(rank);
            if (kind == MessageKind::checkpoint) checkpoint_ = {message.body};
            if ((kind == MessageKind::barrier || kind == MessageKind::exchange) && is_formed_ &&
                message.header.epoch == epoch_)
                notes_[rank] = message.body;
        }
        state_.handle_message(rank, message);
        expect(joining_.size() < size && notes_.size() < size,
               "the last rank's message completes a join or a collective");
    }

    void check_broadcast(const MessageHeader& header, std::string_view body) {
        expect(body.size() <= get_max_list_bytes(size), "a message fits a member's slot");
        expect(is_formed_ != (header.kind == MessageKind::formed),
               "formed and changed messages alternate");
        is_formed_ = header.kind != MessageKind::changed;
        if (header.kind == MessageKind::formed) {
            expect(std::exchange(joining_, {}).size() == size && header.epoch == ++epoch_ &&
                       split_notes(body) == checkpoint_,
                   "a group forms of all its ranks, with a new epoch and the last checkpoint");
        }
        std::vector<std::string> notes;
        for (const auto& [rank, note] : std::exchange(notes_, {})) notes.push_back(note);
        if (header.kind != MessageKind::result) return;
        expect(notes.size() == size && (body.empty() || split_notes(body) == notes),
               "a result has each member's note of this epoch");
    }

    GroupState state_{size, std::bind_front(&GroupModel::check_broadcast, this)};
    std::array<uint32_t, size> restarts_{};
    std::set<uint32_t> connected_;
    std::set<uint32_t> joining_;
    std::map<uint32_t, std::string> notes_;
    std::vector<std::string> checkpoint_;
    bool is_formed_ = false;
    uint64_t epoch_ = 0;
};

void expect_note_list_round_trip(std::string_view list) {
    std::string encoded;
    const auto notes = split_notes(list);
    for (const std::string& note : notes) append_note(encoded, note);
    expect(encoded.size() <= list.size() && split_notes(encoded) == notes,
           "notes lie within their list, and round-trip");
}

void send_packet(const QueuePair& qp, std::string_view packet) {
    ibv_sge bytes{reinterpret_cast<uintptr_t>(packet.data()), static_cast<uint32_t>(packet.size())};
    ibv_send_wr request{
        .sg_list = &bytes, .num_sge = 1, .opcode = IBV_WR_SEND, .send_flags = IBV_SEND_INLINE};
    expect(qp.post(request), "a packet can be sent");
}

}  // namespace

void test_member_spec(std::string_view bytes) {
    const os::Descriptor file(memfd_create("member-spec", MFD_CLOEXEC));
    os::check_syscall(pwrite(file.get(), bytes.data(), bytes.size(), 0), "write the member spec");
    std::optional<MemberSpec> spec;
    run_with_heap_limit(bytes.size(), [&] {
        try {
            spec = MemberSpec::read(file.get());
        } catch (const std::invalid_argument& error) {
            expect(std::strstr(error.what(), "prefix"),
                   "the error for a corrupt member spec mentions the prefix");
        }
    });
    if (!spec) return;
    expect(!spec->program.empty(), "a member spec names a program");
    expect(bytes.substr(0, lseek(file.get(), 0, SEEK_CUR)) == spec->serialize(),
           "a member spec round-trips, and trailing bytes stay unread");
}

Inputs make_member_spec_seeds() {
    return {MemberSpec{{1 << 30, 2}, 5, true, "/a b", {"A=1", "B="}, {"sh", "", "-c"}}.serialize() +
                'k',
            MemberSpec{.program = {"true"}}.serialize()};
}

void test_message_channel(std::string_view input) {
    constexpr uint32_t max_packet_bytes = 512;
    constexpr int timeout_ms = 10'000;
    static const CompletionQueue remote_cq(*get_device(), PINBELL_MIN_DEPTH);
    const CompletionQueue cq(*get_device(), PINBELL_MIN_DEPTH);
    MessageChannel channel(*get_device(), cq, 1, max_note_bytes);
    const QueuePair remote_qp(*get_device(), remote_cq, remote_cq,
                              {.max_inline_data = max_packet_bytes});
    channel.get_qp().connect(remote_qp.record());
    remote_qp.connect(channel.get_qp().record());
    InputReader reader(input);
    for (int count = 0; count < PINBELL_MIN_DEPTH && !reader.empty() && !channel.is_disconnected();
         ++count) {
        const std::string_view packet = reader.read_chunk().substr(0, max_packet_bytes);
        send_packet(remote_qp, packet);
        ibv_wc completion;
        expect(cq.wait(1, &completion, timeout_ms) == 1, "a packet arrives");
        const auto message = channel.handle_completion(completion);
        const bool fits = packet.size() >= sizeof(MessageHeader) &&
                          packet.size() <= sizeof(MessageHeader) + max_note_bytes;
        expect(channel.is_disconnected() != fits && message.has_value() == fits,
               "exactly the packets of invalid length close the channel");
        if (!message) continue;
        expect(to_bytes(message->header) + message->body == packet, "a message arrives unmodified");
        expect_note_list_round_trip(message->body);
    }
    for (ibv_wc failed; remote_cq.poll(1, &failed) != 0;) continue;
}

Inputs make_message_channel_seeds() {
    std::string list;
    for (const char* note : {"one", "", "three"}) append_note(list, note);
    const std::string header = to_bytes(MessageHeader{MessageKind::result, 0, 1});
    return {encode_chunk(header) + encode_chunk(header + list) + encode_chunk("short"),
            encode_chunk(header + std::string(max_note_bytes, 'x')) +
                encode_chunk(header + std::string(max_note_bytes + 1, 'x'))};
}

void test_group_state(std::string_view input) {
    GroupModel model;
    succeeds<std::invalid_argument>([&] {  // mismatched collectives end the job
        for (InputReader reader(input); !reader.empty();) {
            const auto step = reader.read_value<Step>();
            model.apply_step(step, reader.read_chunk().substr(0, max_note_bytes));
        }
    });
}

Inputs make_group_state_seeds() {
    const auto encode_step = [](auto event, uint8_t rank) {
        return to_bytes(Step{static_cast<uint8_t>(event), rank}) +
               encode_chunk(std::string(rank, 'n'));
    };
    const auto encode_for_all = [&](auto event) {
        return encode_step(event, 0) + encode_step(event, 1) + encode_step(event, 2);
    };
    const std::string formed = encode_for_all(connect_event) + encode_for_all(MessageKind::join);
    return {formed + encode_for_all(MessageKind::exchange) + encode_for_all(MessageKind::barrier) +
                encode_for_all(MessageKind::leave),
            formed + encode_step(MessageKind::checkpoint, 2) +
                encode_step(MessageKind::barrier, 0) + encode_step(restart_event, 1) + formed +
                encode_for_all(MessageKind::exchange),
            formed + encode_step(disconnect_event, 2) + encode_for_all(MessageKind::join) +
                encode_for_all(heartbeat_event) + encode_for_all(heartbeat_event)};
}

}  // namespace fuzz
