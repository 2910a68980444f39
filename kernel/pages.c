// SPDX-License-Identifier: GPL-2.0 OR MIT
/* Long-term pins on the calling process's pages. */
#include <linux/mm.h>
#include <linux/sched/signal.h>
#include <linux/uaccess.h>

#include "compat.h"
#include "pages.h"

/* Pages to process between calls of cond_resched(). */
#define BATCH_PAGES 512UL

/*
 * A pin without FOLL_WRITE may get the zero page or a page cache page, which
 * the owner's next store would replace. So break COW in a private mapping
 * first, even if it is currently read-only.
 */
static unsigned int get_read_gup_flags(const struct vm_area_struct *vma)
{
	if ((vma->vm_flags & (VM_SHARED | VM_MAYWRITE)) != VM_MAYWRITE)
		return 0;
	return vma->vm_flags & VM_WRITE ? FOLL_WRITE : FOLL_WRITE | FOLL_FORCE;
}

/*
 * Selects @flags for the VMA at @address and clamps @count to that VMA. An
 * owner that changes the VMA concurrently gains no write access: FOLL_FORCE
 * only ever creates a private copy.
 */
static int prepare_read_pin(unsigned long address, unsigned long *count,
			    unsigned int *flags)
{
	struct vm_area_struct *vma;
	int err = -EFAULT;

	if (mmap_read_lock_killable(current->mm))
		return -EINTR;
	vma = find_vma(current->mm, address);
	if (vma && vma->vm_start <= address &&
	    vma->vm_flags & (VM_READ | VM_WRITE)) {
		*count = min(*count, (vma->vm_end - address) >> PAGE_SHIFT);
		*flags = get_read_gup_flags(vma);
		/* Fail if the owner's next store could replace the pinned page. */
		if (PROTECTED_PINS_SUPPORTED || !(*flags & FOLL_FORCE))
			err = 0;
	}
	mmap_read_unlock(current->mm);
	return err;
}

/*
 * A file system does not expect stores to a page under writeback. Linux 6.5 and
 * later reject such pins themselves.
 */
static bool is_disk_backed(struct folio *folio)
{
	return READ_ONCE(folio->mapping) && !folio_test_anon(folio) &&
	       !folio_test_swapbacked(folio) && !folio_test_hugetlb(folio);
}

static bool can_map_pages(struct page **pages, unsigned long count, bool writable)
{
	unsigned long i;

	for (i = 0; i < count; i++) {
		struct folio *folio = page_folio(pages[i]);

		if (writable && is_disk_backed(folio))
			return false;
		if (is_page_table_check_enabled() && folio_test_anon(folio))
			return false;
	}
	return true;
}

/* Returns the number of pages pinned, at least 1, or a negative errno. */
static long pin_batch(struct page **pages, unsigned long count,
		      unsigned long address, bool writable)
{
	unsigned int flags = FOLL_WRITE;
	long pinned;

	if (!writable) {
		int err = prepare_read_pin(address, &count, &flags);

		if (err)
			return err;
	}

	pinned = pin_user_pages_fast(address, count, flags | FOLL_LONGTERM, pages);
	if (fatal_signal_pending(current) && pinned <= 0)
		return -EINTR;
	if (pinned <= 0)
		return pinned == -ENOMEM ? -ENOMEM : -EFAULT;

	if (!can_map_pages(pages, pinned, writable)) {
		unpin_user_pages(pages, pinned);
		return -EFAULT;
	}
	return pinned;
}

/* Pins @count pages, from the one that contains @address. On error, pins none. */
int pinbell_pages_pin(struct page **pages, unsigned long count,
		      unsigned long address, bool writable)
{
	unsigned long done_count = 0;

	address = untagged_addr(address) & PAGE_MASK;
	while (done_count < count) {
		long pinned = pin_batch(pages + done_count,
					min(count - done_count, BATCH_PAGES),
					address + done_count * PAGE_SIZE, writable);

		if (pinned < 0) {
			pinbell_pages_unpin(pages, done_count, false);
			return pinned;
		}
		done_count += pinned;
		cond_resched();
	}
	return 0;
}

void pinbell_pages_unpin(struct page **pages, unsigned long count, bool dirty)
{
	unsigned long done_count;

	for (done_count = 0; done_count < count; done_count += BATCH_PAGES) {
		unpin_user_pages_dirty_lock(pages + done_count,
					    min(count - done_count, BATCH_PAGES), dirty);
		cond_resched();
	}
}
