// The stateless parts of os/ that the tensor library and the tools share with the device.
#include <fcntl.h>
#include <gtest/gtest.h>
#include <sys/socket.h>

#include <array>
#include <string>

#include "os/host_address.hpp"
#include "os/memfd.hpp"
#include "os/packet.hpp"
#include "os/parse.hpp"
#include "os/protocol.hpp"
#include "os/text.hpp"

namespace pinbell::os {
namespace {

TEST(Error, KeepsItsMessageErrnoAndCauseAcrossTheCBoundary) {
    const auto fail = [] { throw_error(ErrorCause::memlock_limit, ENOMEM, "limit is {}", 8); };
    EXPECT_THROW(fail(), std::system_error);
    EXPECT_EQ(catch_to_errno("pin", fail), ENOMEM);
    EXPECT_STREQ(get_last_error(), "pin: limit is 8");
    EXPECT_EQ(get_last_cause(), ErrorCause::memlock_limit);
    set_last_error(EINVAL, "pin", "length is 0");
    EXPECT_EQ(get_last_cause(), ErrorCause::unknown);
}

TEST(Error, EmfileOverridesTheCause) {
    EXPECT_EQ(Error(EMFILE, "", ErrorCause::socket_directory).get_cause(),
              ErrorCause::descriptor_limit);
}

TEST(Parse, AcceptsOnlyAWholeNumberInRange) {
    EXPECT_EQ(parse_unsigned("010", 1, 10), 10U);
    for (const char* text : {"", "0", "11", "-1", "+1", " 1", "1 ", "0x1", "18446744073709551617"})
        EXPECT_FALSE(parse_unsigned(text, 1, 10)) << text;
    EXPECT_EQ(parse_decimal_or_hex("0XfF", 255), 255U);
    for (const char* text : {"0x", "0x100", "ff"}) EXPECT_FALSE(parse_decimal_or_hex(text, 255));
    EXPECT_EQ(parse_number<double>("0.5"), 0.5);
}

TEST(Text, ValidatesUtf8AtTheBoundariesOfEachRange) {
    for (const char* text : {"", "\x7f", "\xc2\x80", "\xe0\xa0\x80", "\xed\x9f\xbf", "\xee\x80\x80",
                             "\xf0\x90\x80\x80", "\xf4\x8f\xbf\xbf"})
        EXPECT_TRUE(is_valid_utf8(text)) << escape_to_ascii(text);
    for (const char* text : {"\x80", "\xc2", "\xc2z", "\xc1\xbf", "\xe0\x9f\xbf", "\xed\xa0\x80",
                             "\xed\xbf\xbf", "\xf0\x8f\xbf\xbf", "\xf4\x90\x80\x80", "\xff"})
        EXPECT_FALSE(is_valid_utf8(text)) << escape_to_ascii(text);
}

TEST(HostAddress, SplitsAndFormatsHostAndPort) {
    EXPECT_EQ(split_host_and_port("80").value().host, "");
    EXPECT_EQ(split_host_and_port("name:80").value().port, "80");
    EXPECT_EQ(split_host_and_port("[::1]:80").value().host, "::1");
    EXPECT_FALSE(split_host_and_port("::1:80"));
    EXPECT_FALSE(parse_ip_address("localhost"));
    EXPECT_EQ(format_host_and_port(parse_ip_address("::1").value().with_port(80)), "[::1]:80");
    EXPECT_EQ(format_host_and_port(find_source_address(IpAddress::make_loopback(AF_INET))),
              "127.0.0.1:0");
}

TEST(Packet, CarriesASealedMemfd) {
    const auto [sender, receiver] = create_packet_socket_pair();
    const UniqueFd memfd = create_sealed_memfd("test", 4096);
    uint32_t value = 7;
    ASSERT_EQ(send_packet(sender.get(), as_message_bytes(value), std::array{memfd.get()}),
              PacketStatus::done);
    value = 0;
    const ReceivedPacket packet = receive_packet(receiver.get(), as_writable_message_bytes(value));
    EXPECT_EQ(value, 7U);
    ASSERT_EQ(packet.fd_count, 1U);
    EXPECT_EQ(fcntl(UniqueFd(packet.fds[0]).get(), F_GET_SEALS), F_SEAL_SHRINK | F_SEAL_GROW);
    EXPECT_EQ(receive_packet(receiver.get(), {}, MSG_DONTWAIT).status, PacketStatus::would_block);
}

TEST(Protocol, ReportsBothVersionsOnMismatch) {
    check_protocol_version("server", 4, 4);
    EXPECT_EQ(catch_to_errno("connect", [] { check_protocol_version("server", 3, 4); }), EPROTO);
    EXPECT_STREQ(get_last_error(), "connect: server protocol version is 3; expected 4");
    EXPECT_THROW(check_protocol_version<std::logic_error>("server", 3, 4), std::logic_error);
}

TEST(Protocol, DecodesAHeaderOnlyIfItIsComplete) {
    const std::string bytes = encode_frame(uint32_t{7}, "abc");
    std::string_view frame = bytes;
    EXPECT_EQ(decode_header<uint32_t>(frame), 7U);
    EXPECT_FALSE(decode_header<uint32_t>(frame));
    EXPECT_EQ(frame, "abc");
}

TEST(Protocol, ReassemblesAMessageFromSingleBytes) {
    const auto receive_byte = [](std::span<std::byte>& buffer) {
        buffer.front() = std::byte{1};
        buffer = buffer.subspan(1);
        return true;
    };
    FrameReader reader;
    uint16_t message = 0;
    EXPECT_EQ(reader.read_message(message, receive_byte), FrameStatus::incomplete);
    EXPECT_EQ(reader.read_message(message, receive_byte), FrameStatus::complete);
    EXPECT_EQ(message, 0x101);
    EXPECT_EQ(reader.read_message(message, [](auto&) { return false; }), FrameStatus::closed);
}

}  // namespace
}  // namespace pinbell::os
