// SPDX-License-Identifier: GPL-2.0 OR MIT
/*
 * PINBELL_GRANT_COPY. The caller can block a fault on its own memory
 * indefinitely (userfaultfd), so the copy runs under domain->lock with page
 * faults disabled. To handle a fault it drops the lock, then looks up the
 * region again.
 */
#include <linux/sched/signal.h>
#include <linux/slab.h>
#include <linux/uaccess.h>
#include <linux/uio.h>

#include "copy.h"
#include "region.h"

/* Pages to copy before dropping domain->lock, so that writers do not starve. */
#define BATCH_PAGES 64

/* Longer segment lists are allocated with kmalloc_array(). */
#define SEGMENTS_ON_STACK 8

/**
 * struct transfer - a copy in progress
 * @grant: the grant on which the ioctl was called
 * @region: non-NULL if and only if domain->lock is held
 * @offset: of the next byte to copy, in the domain's space
 * @pages_copied: since the lock was taken
 * @to_region: true to write to the region, false to read from it
 */
struct transfer {
	struct pinbell_grant *grant;
	struct pinbell_region *region;
	u64 offset;
	unsigned int pages_copied;
	bool to_region;
};

static int lock_region(struct transfer *transfer)
{
	struct pinbell_domain *domain = transfer->grant->domain;
	int err = -ENODEV;

	down_read(&domain->lock);
	if (!transfer->grant->revoked) {
		transfer->region = pinbell_region_find(domain, transfer->offset);
		transfer->pages_copied = 0;
		if (transfer->region)
			return 0;
		err = -ENOENT;
	}
	up_read(&domain->lock);
	return err;
}

static void unlock_region(struct transfer *transfer)
{
	if (transfer->region)
		up_read(&transfer->grant->domain->lock);
	transfer->region = NULL;
}

/* A write fault stores 0 in a byte that the copy is about to overwrite. */
static int fault_in_byte(char __user *byte, bool is_read)
{
	char value __always_unused;

	return is_read ? get_user(value, byte) : put_user(0, byte);
}

/* Drops the lock, faults in @next if @needs_fault, and revalidates the region. */
static int relock_region(struct transfer *transfer, char __user *next, bool needs_fault)
{
	u64 serial = transfer->region->serial;
	int err;

	unlock_region(transfer);
	if (needs_fault && fault_in_byte(next, transfer->to_region))
		return -EFAULT;
	if (fatal_signal_pending(current))
		return -EINTR;
	cond_resched();

	err = lock_region(transfer);
	if (!err && transfer->region->serial != serial)
		return -ENOENT;
	return err;
}

/* Returns the bytes copied: 0 if the caller's next page is not present. */
static size_t copy_within_page(struct transfer *transfer, struct iov_iter *iter)
{
	struct page *page = pinbell_region_get_page(transfer->region,
						    transfer->offset >> PAGE_SHIFT);
	size_t start = offset_in_page(transfer->offset);
	size_t bytes = min_t(size_t, iov_iter_count(iter), PAGE_SIZE - start);

	pagefault_disable();
	if (transfer->to_region)
		bytes = copy_page_from_iter(page, start, bytes, iter);
	else
		bytes = copy_page_to_iter(page, start, bytes, iter);
	pagefault_enable();

	transfer->offset += bytes;
	transfer->pages_copied++;
	return bytes;
}

static int copy_segment(struct transfer *transfer, const struct pinbell_segment *segment)
{
	const struct iovec vector = {
		.iov_base = u64_to_user_ptr(segment->address),
		.iov_len = segment->length,
	};
	char __user *next = vector.iov_base;
	struct iov_iter iter;
	bool needs_fault = false;

	iov_iter_init(&iter, transfer->to_region ? WRITE : READ, &vector, 1,
		      vector.iov_len);
	while (iov_iter_count(&iter)) {
		size_t copied;

		if (needs_fault || transfer->pages_copied >= BATCH_PAGES) {
			int err = relock_region(transfer, next, needs_fault);

			if (err)
				return err;
		}
		copied = copy_within_page(transfer, &iter);
		needs_fault = !copied;
		next += copied;
	}
	return 0;
}

static int check_segments(const struct transfer *transfer,
			  const struct pinbell_segment *segments, u32 count)
{
	u64 remaining_bytes = transfer->region->end - transfer->offset;
	u32 i;

	for (i = 0; i < count; i++) {
		if (segments[i].length > remaining_bytes)
			return -ERANGE;
		remaining_bytes -= segments[i].length;
		if (!access_ok(u64_to_user_ptr(segments[i].address), segments[i].length))
			return -EFAULT;
	}
	return transfer->to_region && !transfer->region->writable ? -EACCES : 0;
}

static int copy_segments(struct pinbell_grant *grant, const struct pinbell_copy *request,
			 const struct pinbell_segment *segments)
{
	struct transfer transfer = {
		.grant = grant,
		.offset = request->offset,
		.to_region = request->flags & PINBELL_COPY_TO_REGION,
	};
	int err = lock_region(&transfer);
	u32 i;

	if (err)
		return err;

	err = check_segments(&transfer, segments, request->count);
	for (i = 0; !err && i < request->count; i++) {
		err = copy_segment(&transfer, &segments[i]);
		/* Pairs with the acquire of a reader that polls a later segment. */
		smp_wmb();
	}
	if (!err) {
		pinbell_counter_add(grant->domain, PINBELL_COPIES, 1);
		pinbell_counter_add(grant->domain, PINBELL_COPIED_BYTES,
				    transfer.offset - request->offset);
	}
	unlock_region(&transfer);
	return err;
}

long pinbell_copy(struct pinbell_grant *grant, const struct pinbell_copy __user *argument)
{
	struct pinbell_segment on_stack[SEGMENTS_ON_STACK], *segments = on_stack;
	struct pinbell_copy request;
	int err = -EFAULT;

	if (copy_from_user(&request, argument, sizeof(request)))
		return -EFAULT;
	if (request.flags & ~PINBELL_COPY_TO_REGION ||
	    request.count > PINBELL_COPY_MAX_SEGMENTS)
		return -EINVAL;

	if (request.count > SEGMENTS_ON_STACK) {
		segments = kmalloc_array(request.count, sizeof(*segments), PINBELL_GFP);
		if (!segments)
			return -ENOMEM;
	}
	if (!copy_from_user(segments, u64_to_user_ptr(request.segments),
			    request.count * sizeof(*segments)))
		err = copy_segments(grant, &request, segments);

	if (segments != on_stack)
		kfree(segments);
	return err;
}
