/* SPDX-License-Identifier: GPL-2.0 OR MIT */
#ifndef PINBELL_MM_OWNER_H
#define PINBELL_MM_OWNER_H

#include "domain.h"

int pinbell_owner_attach(struct pinbell_domain *domain);
void pinbell_owner_detach(struct pinbell_domain *domain);
bool pinbell_owner_is_current(const struct pinbell_domain *domain);
void pinbell_owner_exit(void);

#endif /* PINBELL_MM_OWNER_H */
