#include <array>
#include <utility>

#include "link/control_message.hpp"

#include <gtest/gtest.h>

#include "os/events.hpp"

using namespace pinbell::link;
namespace os = pinbell::os;

TEST(ControlSendQueue, QueuesMessagesForStoppedPeerAndCancelsRemovedExports) {
    std::array<int, 2> socket_fds{};
    ASSERT_EQ(socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK, 0, socket_fds.data()), 0);
    const int smallest_buffer = 1;
    ASSERT_EQ(setsockopt(socket_fds[0], SOL_SOCKET, SO_SNDBUF, &smallest_buffer, sizeof(int)), 0);
    ControlSendQueue send_queue{os::Descriptor(socket_fds[0])};
    const os::Descriptor receiver_socket(socket_fds[1]);

    constexpr uint32_t export_count = 100;
    for (uint32_t id = 0; id <= export_count; ++id) {
        ControlMessage message{{.type = ControlHeader::add_export, .id = id}};
        message.descriptors.push_back(os::create_eventfd(0));
        send_queue.send_message(std::move(message));
    }
    send_queue.send_message({{.type = ControlHeader::remove_export, .id = export_count}});

    uint32_t received = 0;
    for (ControlMessage message;
         receive_control_message(receiver_socket, message) == os::PacketStatus::done;
         send_queue.flush_messages()) {
        ASSERT_EQ(message.header.type, ControlHeader::add_export);
        ASSERT_EQ(message.header.id, received++);
        ASSERT_EQ(message.descriptors.size(), 1U);
    }
    EXPECT_EQ(received, export_count);
}
