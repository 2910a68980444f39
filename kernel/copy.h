/* SPDX-License-Identifier: GPL-2.0 OR MIT */
#ifndef PINBELL_COPY_H
#define PINBELL_COPY_H

#include "grant.h"

long pinbell_copy(struct pinbell_grant *grant, const struct pinbell_copy __user *argument);

#endif /* PINBELL_COPY_H */
