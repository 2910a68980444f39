/* SPDX-License-Identifier: GPL-2.0 OR MIT */
#ifndef PINBELL_PFN_MAP_H
#define PINBELL_PFN_MAP_H

#include <linux/mm_types.h>

/*
 * Inserts the PFNs of @count @pages at @address, skipping PTEs that are
 * present. The range must lie within one page table, which must already exist.
 */
vm_fault_t pinbell_insert_pfns(struct vm_area_struct *vma, unsigned long address,
			       struct page *const *pages, unsigned long count);

#endif /* PINBELL_PFN_MAP_H */
