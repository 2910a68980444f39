/* SPDX-License-Identifier: (GPL-2.0 WITH Linux-syscall-note) OR MIT */
/*
 * The ABI of /dev/pinbell.
 *
 * Opening the device creates a domain. A domain has a space of byte offsets in
 * which its owner places pinned regions. A grant is a descriptor with which a
 * peer maps that space, copies to and from it, and rings the doorbells.
 *
 * Every descriptor returned is close-on-exec. Unknown flags and non-zero
 * padding are rejected with EINVAL.
 */
#ifndef _UAPI_PINBELL_H
#define _UAPI_PINBELL_H

#include <linux/ioctl.h>
#include <linux/types.h>

#define PINBELL_DEVICE_PATH		"/dev/pinbell"

/* Regions lie below this offset; doorbell N is the Nth page above it. */
#define PINBELL_SPACE_BYTES		(1ULL << 46)

/* The ids of a domain's doorbells lie below this; the lowest free one is used. */
#define PINBELL_MAX_DOORBELLS		(1U << 20)

#define PINBELL_FEATURE_REGIONS		(1ULL << 0)
#define PINBELL_FEATURE_DOORBELLS	(1ULL << 1)
/* A private mapping can be pinned read-only while it lacks PROT_WRITE. */
#define PINBELL_FEATURE_PROTECTED_PINS	(1ULL << 2)

/**
 * struct pinbell_info - the features of the module
 * @features: out, PINBELL_FEATURE_*
 */
struct pinbell_info {
	__u64 features;
};

#define PINBELL_PIN_WRITABLE		(1U << 0)

/**
 * struct pinbell_pin - pin a range of the caller's memory as a region
 * @address: its first byte, at any alignment
 * @length: its size in bytes, not zero
 * @offset: the offset of that byte in the space; equal to @address modulo the
 *	page size. No two regions share a page of the space (EEXIST).
 * @flags: PINBELL_PIN_*
 * @pad: zero
 *
 * ENOMEM means that the user's RLIMIT_MEMLOCK or memory cgroup is exhausted,
 * and EFAULT that the kernel will not pin this memory.
 */
struct pinbell_pin {
	__u64 address;
	__u64 length;
	__u64 offset;
	__u32 flags;
	__u32 pad;
};

/**
 * struct pinbell_unpin - unmap a region from every grant, then unpin it
 * @offset: the offset with which it was pinned
 */
struct pinbell_unpin {
	__u64 offset;
};

/**
 * struct pinbell_create - create a grant or a doorbell
 * @flags: zero
 * @id: out, its id in the domain
 *
 * The ioctl returns the new descriptor. A grant's id is never reused.
 *
 * A grant is mapped MAP_SHARED, over any part of the space, before or after
 * regions are placed there. It maps the pages that lie wholly inside a
 * region: those of writable regions if mapped with PROT_WRITE, and otherwise
 * those of all regions, never to become writable. Everywhere else, and once
 * revoked, it maps a scratch page; no access raises a signal.
 *
 * A doorbell's descriptor maps its page at offset 0 and polls readable from a
 * ring until the next read(), which returns the ring count as a __u64, like
 * an eventfd. Every ring wakes its waiters. The last close destroys it.
 */
struct pinbell_create {
	__u32 flags;
	__u32 id;
};

/**
 * struct pinbell_id - the grant to revoke or the doorbell to ring
 * @id: from struct pinbell_create
 * @pad: zero
 */
struct pinbell_id {
	__u32 id;
	__u32 pad;
};

/**
 * struct pinbell_segment - a range of the caller's memory
 * @address: its first byte
 * @length: its size in bytes
 */
struct pinbell_segment {
	__u64 address;
	__u64 length;
};

#define PINBELL_COPY_TO_REGION		(1U << 0)
#define PINBELL_COPY_MAX_SEGMENTS	64

/**
 * struct pinbell_copy - copy between the caller's memory and one region
 * @offset: the first byte in the space
 * @segments: address of an array of struct pinbell_segment. Each segment's
 *	stores are visible before the next one's.
 * @count: its length, at most PINBELL_COPY_MAX_SEGMENTS
 * @flags: PINBELL_COPY_*
 *
 * Bounds are checked to the byte before anything is copied: ENOENT if no
 * region contains @offset, ERANGE if the copy runs past its end, EACCES if it is
 * read-only. A revoked grant or a shut-down domain gives ENODEV.
 */
struct pinbell_copy {
	__u64 offset;
	__u64 segments;
	__u32 count;
	__u32 flags;
};

#define PINBELL_IOCTL_TYPE	0xBE

/* On a domain or a grant. */
#define PINBELL_GET_INFO	_IOR(PINBELL_IOCTL_TYPE, 0x00, struct pinbell_info)

/* On a domain, by the process that opened it. */
#define PINBELL_REGION_PIN	_IOW(PINBELL_IOCTL_TYPE, 0x01, struct pinbell_pin)
#define PINBELL_REGION_UNPIN	_IOW(PINBELL_IOCTL_TYPE, 0x02, struct pinbell_unpin)
#define PINBELL_GRANT_CREATE	_IOWR(PINBELL_IOCTL_TYPE, 0x03, struct pinbell_create)
#define PINBELL_GRANT_REVOKE	_IOW(PINBELL_IOCTL_TYPE, 0x04, struct pinbell_id)
#define PINBELL_DOORBELL_CREATE	_IOWR(PINBELL_IOCTL_TYPE, 0x05, struct pinbell_create)

/* On a grant. */
#define PINBELL_GRANT_COPY	_IOW(PINBELL_IOCTL_TYPE, 0x10, struct pinbell_copy)
#define PINBELL_DOORBELL_RING	_IOW(PINBELL_IOCTL_TYPE, 0x11, struct pinbell_id)

/* Generic netlink, in every network namespace. */
#define PINBELL_GENL_NAME	"pinbell"
#define PINBELL_GENL_VERSION	1

/**
 * enum pinbell_command - generic netlink commands
 * @PINBELL_CMD_UNSPEC: not used
 * @PINBELL_CMD_GET_DOMAINS: with NLM_F_DUMP, one message per active domain of
 *	the caller's user; with CAP_SYS_ADMIN, of every user
 */
enum pinbell_command {
	PINBELL_CMD_UNSPEC,
	PINBELL_CMD_GET_DOMAINS,
};

/**
 * enum pinbell_attribute - the attributes of a domain
 * @PINBELL_ATTR_UNSPEC: not used
 * @PINBELL_ATTR_PAD: alignment, to be skipped
 * @PINBELL_ATTR_ID: u64, never reused while the module is loaded
 * @PINBELL_ATTR_PID: u32, the owner, or 0 outside the caller's PID namespace
 * @PINBELL_ATTR_UID: u32, the owner's real user when it opened the domain
 * @PINBELL_ATTR_REGIONS: u64, current number of regions
 * @PINBELL_ATTR_PINNED_BYTES: u64, the size of all the pages that they overlap
 * @PINBELL_ATTR_GRANTS: u64, grants neither revoked nor closed
 * @PINBELL_ATTR_DOORBELLS: u64, current number of doorbells
 * @PINBELL_ATTR_FAULTS: u64, page faults in grants that found a region or a
 *	doorbell
 * @PINBELL_ATTR_SCRATCH_FAULTS: u64, faults that mapped the scratch page
 * @PINBELL_ATTR_COPIES: u64, PINBELL_GRANT_COPY calls that succeeded
 * @PINBELL_ATTR_COPIED_BYTES: u64, the bytes that they moved
 * @PINBELL_ATTR_RINGS: u64, PINBELL_DOORBELL_RING calls that succeeded
 * @PINBELL_ATTR_FAILED_PINS: u64, pins that failed with ENOMEM or EFAULT
 * @PINBELL_ATTR_COUNT: one more than the last attribute; it may grow
 */
enum pinbell_attribute {
	PINBELL_ATTR_UNSPEC,
	PINBELL_ATTR_PAD,
	PINBELL_ATTR_ID,
	PINBELL_ATTR_PID,
	PINBELL_ATTR_UID,
	PINBELL_ATTR_REGIONS,
	PINBELL_ATTR_PINNED_BYTES,
	PINBELL_ATTR_GRANTS,
	PINBELL_ATTR_DOORBELLS,
	PINBELL_ATTR_FAULTS,
	PINBELL_ATTR_SCRATCH_FAULTS,
	PINBELL_ATTR_COPIES,
	PINBELL_ATTR_COPIED_BYTES,
	PINBELL_ATTR_RINGS,
	PINBELL_ATTR_FAILED_PINS,
	PINBELL_ATTR_COUNT,
};

#endif /* _UAPI_PINBELL_H */
