// One side of a connection through the native API, and a pair of them in two processes.
#pragma once

#include <pinbell/pinbell.h>

#include <cstdint>
#include <string>

#include "harness/peer.h"
#include "harness/resource_fault.h"
#include "harness/runner.h"

namespace api {

using harness::count_descriptors;
using harness::default_timeout_ms;
using harness::ScopedTrace;
using harness::SourceLocation;

struct Settings {
    const char* device = "pinbell0";
    const char* host = "127.0.0.1";
    const char* peer_network = nullptr;  // path of a network namespace
};
extern Settings settings;

inline constexpr const char* secret = "open sesame";
inline constexpr unsigned all_access = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE |
                                       IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_ATOMIC;
// How long a test waits to confirm that an event does not occur.
inline constexpr int quiet_period_ms = 20;

bool is_pinbell_device();
void skip_unless_pinbell(const char* reason);

// Fails the test if `result` is negative, and otherwise returns it.
int expect_ok(int result, SourceLocation location = SourceLocation());
// Expects `result` to be `-error`, and pinbell_last_error() to contain `substring`.
void expect_error(int result, int error, const char* substring,
                  SourceLocation location = SourceLocation());

struct Request {
    ibv_send_wr* get_wr() {
        wr.sg_list = &sge;
        return &wr;
    }

    ibv_sge sge;
    ibv_send_wr wr;
};

// A device with one of each object, and an unconnected QP.
struct Side {
    static constexpr std::size_t word_count = 64 * 1024;

    explicit Side(pinbell_qp_options options = {sizeof(pinbell_qp_options)});
    ~Side();
    Side(const Side&) = delete;
    Side& operator=(const Side&) = delete;

    [[nodiscard]] pinbell_qp_info query_qp() const;
    [[nodiscard]] ibv_sge make_sge(std::size_t index, std::uint32_t count = 1) const;
    // A signaled WR on `count` words at `index` of both regions, whose wr_id is `index`.
    [[nodiscard]] Request make_request(ibv_wr_opcode opcode, std::size_t index,
                                       std::uint32_t count = 1) const;

    int try_post_send(ibv_send_wr* chain, pinbell_stream* stream = PINBELL_IMMEDIATE);
    void post_send(Request request, pinbell_stream* stream = PINBELL_IMMEDIATE,
                   SourceLocation location = SourceLocation());
    void post_receive(std::size_t index, pinbell_stream* stream = PINBELL_IMMEDIATE,
                      SourceLocation location = SourceLocation()) const;
    ibv_wc expect_completion(std::uint64_t id, ibv_wc_status status = IBV_WC_SUCCESS,
                             SourceLocation location = SourceLocation()) const;
    void expect_no_completion(SourceLocation location = SourceLocation()) const;
    void post_and_wait(const Request& request, ibv_wc_status status = IBV_WC_SUCCESS,
                       SourceLocation location = SourceLocation());

    pinbell_device* device = nullptr;
    pinbell_cq* cq = nullptr;
    pinbell_qp_record record{};
    std::uint32_t qp = 0;
    std::uint64_t* words = nullptr;
    pinbell_region region{};
    pinbell_region remote_region{};
    ibv_send_wr* bad_wr = nullptr;
};

struct Listener {
    explicit Listener(const std::string& listen_address = std::string(settings.host) + ":0");
    ~Listener();
    Listener(const Listener&) = delete;
    Listener& operator=(const Listener&) = delete;

    pinbell_listener* handle = nullptr;
    std::string address;
};

// Parameters for a handshake that exchanges the two sides' regions.
pinbell_meeting make_handshake_params(Side& side);

// Enters the namespace of --peer-network. A peer process calls this first.
void enter_peer_network();

// Two connected sides. The remote one is a child process, which blocks between tasks.
class Pair {
public:
    explicit Pair(pinbell_qp_options options = {sizeof(pinbell_qp_options)});

    // Runs `task` in the remote process, and returns its result.
    std::uint64_t run_remote(std::uint64_t (*task)(Side&, std::uint64_t),
                             std::uint64_t argument = 0);
    std::uint64_t read_remote_word(std::size_t index);
    // The remote side posts a SEND of `value`, and waits for its completion.
    void send_from_remote(std::uint64_t value);

private:
    Listener listener_;

public:
    harness::Peer process;
    Side local;
};

}  // namespace api
