// SPDX-License-Identifier: GPL-2.0 OR MIT
/* Compiles on every kernel. */
#include <linux/mm.h>

void probe(struct page *page);
void probe(struct page *page)
{
	put_page(page);
}
