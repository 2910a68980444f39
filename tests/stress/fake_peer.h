// A peer that does not use the library, and sends arbitrary control messages to one that does.
#pragma once

#include <string>
#include <vector>

#include "link/control_message.hpp"
#include "verbs/fixture/queues.h"

namespace sanity {

// Returns PINBELL_DIR or its default, and creates it if necessary.
const char* get_socket_directory();
std::string get_socket_path(std::uint32_t process_index);
// These return a socket, or -1 with errno set.
int listen_as_process(std::uint32_t process_index);
int connect_to_process(std::uint32_t process_index);

// The destructor closes every adopted descriptor.
class FakePeer {
public:
    using ControlHeader = pinbell::link::ControlHeader;

    // Binds a free process index, and connects to the process of `target`.
    explicit FakePeer(const QpAddress& target);
    ~FakePeer();
    FakePeer(const FakePeer&) = delete;
    FakePeer& operator=(const FakePeer&) = delete;

    // The address of a QP that is connected to `target` and never responds.
    [[nodiscard]] QpAddress get_address() const { return address_; }
    [[nodiscard]] ControlHeader make_hello() const;
    // Returns a valid shared segment, ring, doorbell page and doorbell eventfd, in that order.
    std::vector<int> create_hello_descriptors();

    void send_message(const void* bytes, std::size_t size,
                      const std::vector<int>& descriptors) const;
    void send_message(const ControlHeader& header, const std::vector<int>& descriptors) const {
        send_message(&header, sizeof header, descriptors);
    }
    [[nodiscard]] bool is_disconnected() const;

    int adopt_descriptor(int descriptor);

private:
    QpAddress target_;
    QpAddress address_;
    std::uint32_t process_index_ = 0;
    std::vector<int> owned_descriptors_;
    int socket_;
};

}  // namespace sanity
