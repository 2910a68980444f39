/* SPDX-License-Identifier: GPL-2.0 OR MIT */
#ifndef PINBELL_PAGES_H
#define PINBELL_PAGES_H

#include <linux/mm_types.h>

int pinbell_pages_pin(struct page **pages, unsigned long count,
		      unsigned long address, bool writable);
void pinbell_pages_unpin(struct page **pages, unsigned long count, bool dirty);

#endif /* PINBELL_PAGES_H */
