/* SPDX-License-Identifier: GPL-2.0 OR MIT */
#ifndef PINBELL_GRANT_VMA_H
#define PINBELL_GRANT_VMA_H

#include <linux/mm_types.h>

#include "grant.h"

int pinbell_vma_mmap(struct file *file, struct vm_area_struct *vma);
void pinbell_vma_zap_all(struct pinbell_grant *grant);
void pinbell_vma_zap_and_unlock(struct pinbell_domain *domain, pgoff_t start,
				pgoff_t end);

#endif /* PINBELL_GRANT_VMA_H */
