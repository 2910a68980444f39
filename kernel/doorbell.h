/* SPDX-License-Identifier: GPL-2.0 OR MIT */
#ifndef PINBELL_DOORBELL_H
#define PINBELL_DOORBELL_H

#include <linux/fs.h>

#include "domain.h"

struct file *pinbell_doorbell_create(struct pinbell_domain *domain, u32 *id);
struct page *pinbell_doorbell_find_page(struct pinbell_domain *domain, u32 id);
int pinbell_doorbell_ring(struct pinbell_domain *domain, u32 id);

#endif /* PINBELL_DOORBELL_H */
