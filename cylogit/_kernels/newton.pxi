# The one outer loop: ask a model of the curvature for a step, search along it, and decide when to stop.

cdef const int GOING = 100  # not yet a Status
cdef const double PROMISE = 1e-7  # tighter tolerances are met as far as rounding allows
cdef const double ROUGH = 1e-5  # looser ones only prepare for another solve
cdef const double FULL_CAUTION = 0.2
cdef const double CALM = 0.6  # the swing below which the quadratic model holds along a step
cdef const double ESTIMATE_SHARE = 0.3  # callers ask for this share of their tolerance, since the excess is an estimate
cdef const double GAP_SHARE = 0.95 / 0.3  # of what they ask, since a true bound needs no such margin
cdef const double USUAL_TOL = 0.3 * 1e-6  # as they ask it
cdef const double ROUNDING = 1e-13  # the relative change in the objective that may be noise
cdef const double NOISY = 1e-10  # the same where large columns cancel in the margins
cdef const double DAMPED_DOUBT = 300  # a damped step may cover only a small part of the way
cdef const double STIFF = 1e9  # a parameter's curvature over the objective, from which it can drown that of others
cdef const int MOST_RESTLESS = 14  # steps; their leaps add up to a margin of 250, past outliers of 1e100
cdef const int MOST_BLOCKED = 30
cdef const int MOST_VETOES = 300
cdef const int FREE_STEPS = 8  # before the rate of progress is judged

SAFETY, CERTAIN_SHARE = ESTIMATE_SHARE, GAP_SHARE


cdef class Newton(Arena):
    """Minimises loss + ridge / 2 * theta^2 + lasso * |theta| within bounds.

    It stops when the model's estimate of the excess is small *and* the last step barely changed any row's curvature.
    The second test is what makes the first safe: a far outlier or a separated row can dominate the Hessian with
    curvature that vanishes as soon as one moves, which hides the gain behind it.
    """
    cdef readonly Model model
    cdef Py_ssize_t size
    cdef double* gradient
    cdef double* step
    cdef double* trial
    cdef double* trial_gradient
    cdef readonly double objective, loss_value
    cdef double trial_objective, trial_loss, tol
    cdef double decrement, previous  # of the proposed step, and of the one before
    cdef double length, swing, staleness  # of the last step; the last is the drift of the model that made it
    cdef double caution  # for the next refresh
    cdef bint calm, settled  # the two tests for stopping, the second at no tighter a tolerance than PROMISE
    cdef int restless  # steps in a row that were settled but not calm
    cdef bint blocked  # the last search met a real rise
    cdef int n_blocked  # such steps that gained nothing, in a row but for restless ones
    cdef double settled_at
    cdef double stride  # the length to try for a damped step
    cdef double gap  # relative
    cdef int n_vetoes  # settled steps that the gap overruled
    cdef public double least_rate  # if set, it gives up when the log of the decrement falls by less than this a step
    cdef readonly Py_ssize_t n_steps
    cdef readonly bint suspect  # rows were still running away when the objective had settled
    cdef readonly bint ill_scaled  # rounding may hide the curvature along some direction
    cdef readonly bint certified  # by a duality gap

    def __init__(self, Model model):
        cdef Py_ssize_t padded = round_up(model.size, 8)
        self.model, self.size = model, model.size
        self.gradient = self.zeros(4 * padded)
        self.step, self.trial = self.gradient + padded, self.gradient + 2 * padded
        self.trial_gradient = self.gradient + 3 * padded

    def minimise(self, theta, double tol, Py_ssize_t max_steps, double ceiling=INFINITY, double floor=0):
        """Improve theta in place until the relative excess is below tol, or the objective below `floor`."""
        cdef double* start = float_values(theta, self.size)
        cdef int status
        with nogil:
            status = self.run(start, tol, max_steps, ceiling, floor)
        return status

    def renew(self, const double[:, ::1] theta, double draws):
        """Retake the Hessian after a solve, from this many rows for each parameter."""
        cdef HessianModel model = self.model
        if model.exact and model.drift < 0.3 and not model.caution:
            return
        model.draws, draws, model.rough, self.caution = draws, model.draws, False, 0
        with nogil:
            self.refresh(&theta[0, 0])
        model.draws = draws

    cdef int run(self, double* theta, double tol, Py_ssize_t max_steps, double ceiling, double floor) except -1 nogil:
        cdef int status = self.begin(theta, tol, ceiling)
        cdef bint fresh = not self.model.built or self.model.price <= 1.5 or self.model.resume() != CONVERGED
        while status == GOING:
            if self.objective < floor:
                self.suspect = True
                return CONVERGED
            self.gap = self.model.duality_gap(theta, self.gradient, self.loss_value) / self.objective
            if self.gap <= GAP_SHARE * max(tol, USUAL_TOL):
                self.gap += self.model.loss.intercept_excess(self.gradient, 0.1 * tol * self.objective) / self.objective
            if self.gap <= GAP_SHARE * tol:
                self.certified = True
                return CONVERGED
            status = self.refresh(theta) if fresh else CONVERGED
            if status != CONVERGED:
                return status
            self.propose(theta)
            status = self.judge(theta, fresh)
            if status == GOING and not fresh and self.needs_refresh():
                fresh = True
            elif status == GOING:
                status = self.advance(theta, fresh) if self.n_steps < max_steps and self.keeps_pace() else OUT_OF_STEPS
                fresh = (self.model.price <= 1.5 or 2 <= self.restless <= MOST_RESTLESS
                         or self.length < self.model.stumble)
        return status

    cdef inline bint keeps_pace(self) noexcept nogil:
        return not self.least_rate or self.n_steps < FREE_STEPS or (
            self.decrement < self.objective * exp(-self.least_rate * self.n_steps))

    cdef int begin(self, double* theta, double tol, double ceiling) except -1 nogil:
        self.n_steps = self.suspect = self.certified = self.restless = 0
        self.ill_scaled = False
        # The move from an earlier solution says something only if that one was itself calm.
        self.staleness = self.model.drift if self.model.built and not self.model.rough else INFINITY
        self.tol, self.model.rough = tol, tol > ROUGH
        self.stride = 1
        self.previous, self.length, self.settled_at, self.n_vetoes = INFINITY, 1, INFINITY, 0
        # From a cold start, Newton's first step overshoots by about the number of classes.
        self.caution = FULL_CAUTION if ceiling == INFINITY and self.model.loss.n_outputs > 1 else 0.0
        copy(self.trial, theta, self.size)
        self.evaluate_trial()
        if not isfinite(self.trial_objective + 0 * dot(self.trial_gradient, self.trial, self.size)):
            return BAD_START if ceiling < INFINITY else NOT_FINITE
        if self.trial_objective > ceiling:
            return BAD_START
        self.accept_trial(theta)
        if self.underflows():
            return BAD_START if ceiling < INFINITY else UNDERFLOW
        self.swing = self.model.loss.swing
        if self.model.age < INFINITY:  # the first swing of a new loss is from nothing
            self.model.drift += self.swing
        return GOING

    cdef bint underflows(self) noexcept nogil:
        """Whether a free column is so small that its curvature, the square of its slope's size, would round to zero."""
        cdef Terms terms = self.model.terms
        cdef Py_ssize_t j
        for j in range(self.size):
            if terms.ridge[j] < 1e-280 and (
                    (terms.lasso[j] if terms.lasso else 0.0) < fabs(self.gradient[j]) < 1e-145 * self.objective):
                return True
        return False

    cdef int refresh(self, const double* theta) except -1 nogil:
        self.model.drift, self.model.age, self.model.overweight, self.model.caution = 0, 0, 0, self.caution
        cdef int status = self.model.refresh(theta, self.gradient)
        self.model.built = status == CONVERGED
        return status

    cdef int judge(self, double* theta, bint fresh) noexcept nogil:
        """Decide whether the proposed step is the last."""
        cdef double excess = 0.5 * self.decrement * self.model.doubt / self.objective
        cdef double rate = self.decrement / self.previous
        if self.model.damped:
            excess *= DAMPED_DOUBT * self.stride
        if not isfinite(excess):
            return NOT_FINITE
        # A stale model shortens steps by up to exp(drift), and so hides that much of their swing.
        self.calm = self.model.rough or self.decrement == 0 or (
            (self.swing + 1e-20) * exp(min(max(self.model.drift, self.staleness), 50)) <= CALM * self.length
            and not self.model.caution)
        self.settled = excess <= max(self.tol, PROMISE)
        if not self.calm:
            return GOING
        if self.is_disproved():
            self.n_vetoes += self.settled
            return GOING if self.n_vetoes < MOST_VETOES else STALLED
        if excess <= self.tol or (self.settled and fresh and rate > 0.3 and self.decrement < ROUNDING * self.objective):
            return self.finish(theta, self.model.exact and self.model.drift < 0.6)
        if self.length == 1 and self.n_steps and rate < 0.01 and not self.model.iterative:
            # Newton's method squares the rate. With a stale model, assume that the next step does a tenth as well.
            if fresh and self.model.exact:
                rate *= 10 * (rate if self.settled else sqrt(rate))
            else:
                rate = max(10 * rate, 0.02)
            if excess * rate <= self.tol:
                return self.finish(theta, True)
        return GOING

    cdef bint is_disproved(self) noexcept nogil:
        """Where there is a duality gap, it has the last word over an estimate that rests on no Hessian."""
        return self.model.iterative and GAP_SHARE * USUAL_TOL < self.gap < INFINITY

    cdef bint needs_refresh(self) noexcept nogil:
        cdef double rate = self.decrement / self.previous, behind = log(self.decrement / (self.tol * self.objective))
        if not self.model.exact and self.model.age == 1 and self.swing < CALM and rate > 0.2 and not self.model.caution:
            self.model.sharpen()
        if self.model.caution and not self.caution:
            return True
        if self.settled and not self.is_disproved():
            return ((not self.calm and self.model.drift + self.model.overweight > 3)
                    or (rate > 0.3 and self.model.age > 0.4 * self.model.price))
        return self.model.worth_refreshing(behind, behind / -log(rate) if rate < 1 else INFINITY)

    cdef int advance(self, double* theta, bint fresh) except -1 nogil:
        """Take the step, or as much of it as helps."""
        cdef double length = 1
        if self.settled_at - self.objective > PROMISE * self.objective:
            self.restless = self.n_blocked = 0
        if self.settled and not self.calm and not self.model.caution:
            # Runaway rows move by about 1 a step. Leap, to get past an outlier or to find that nothing lies beyond.
            self.settled_at, self.restless = self.objective, self.restless + 1
            self.suspect |= self.restless >= 3
            if self.restless > MOST_RESTLESS and not self.is_disproved():
                return CONVERGED
            if 4 <= self.restless <= MOST_RESTLESS and self.restless % 2 == 0 and fresh:
                length = 1 << (self.restless // 2)
        elif self.model.damped and self.model.terms.lasso and 0.5 < self.decrement / self.previous and self.length == 1:
            length = self.stride = 4 * self.stride  # the steps creep along a direction flatter than the damping
        length = self.search(theta, self.decrement, length)
        if self.model.damped and length < self.stride and self.decrement > 0.5 * self.previous:
            self.stride = max(self.stride / 16, 1)
        self.n_steps += 1
        if self.blocked and length < (0.1 if self.suspect else 1e-6):
            # A leap has hidden a far row that holds the optimum back. The leaps begin anew, with that row in sight.
            self.settled_at, self.restless, self.n_blocked = self.objective, 0, self.n_blocked + 1
            if self.n_blocked > MOST_BLOCKED:
                return STALLED
        if length == 0:
            copy(self.trial, theta, self.size)
            self.evaluate_trial()
            if fresh and (self.model.exact or self.restless or not self.model.sharpen()):
                return STALLED if self.decrement > PROMISE * self.objective or self.is_disproved() else CONVERGED
            self.length = 0
            return GOING
        if fresh and not self.model.exact and length < (0.1 if self.model.caution else 1e-4):
            self.model.sharpen()  # the sample has missed the few rows that hold up some direction
        if fresh and self.model.iterative and self.model.loss.swing < 0.1 and self.decrement > 0.7 * self.previous:
            self.model.sharpen()  # the model holds, so it is the steps that fall short of its minimum
        self.learn_and_accept(theta)
        self.swing, self.length, self.previous = self.model.loss.swing, min(length, 1), self.decrement
        self.staleness = INFINITY if self.model.caution else self.model.drift + self.model.overweight
        self.model.age += 1
        self.model.drift += self.swing
        if self.decrement > 1e-4 * self.objective:
            self.caution = FULL_CAUTION if length < 1 else 0.5 * self.caution if self.caution > 0.02 else 0.0
        else:
            self.caution = 0
        return GOING

    cdef int propose(self, const double* theta) except -1 nogil:
        """Find the step, and its decrement: the fall in the objective that it would give if the loss were linear."""
        cdef Py_ssize_t j
        cdef const double* lasso = self.model.terms.lasso
        cdef double slope = 0, moved
        self.model.noise, self.model.damped = 1e-10 * self.objective, False
        self.model.find_step(theta, self.gradient, self.tol * self.objective / self.model.doubt, self.step)
        self.ill_scaled |= self.model.stiffest > STIFF * self.objective and self.model.is_near_singular()
        if not lasso:
            slope = dot(self.gradient, self.step, self.size)
        for j in range(self.size if lasso else 0):
            moved = theta[j] + self.step[j]
            if moved * theta[j] > 0:  # |moved| - |theta| would cancel
                slope += (self.gradient[j] + (lasso[j] if moved > 0 else -lasso[j])) * self.step[j]
            else:
                slope += self.gradient[j] * self.step[j] + lasso[j] * (fabs(moved) - fabs(theta[j]))
        self.decrement = fabs(slope)
        return 0

    cdef void place_trial(self, const double* theta, double length) noexcept nogil:
        cdef Py_ssize_t j
        cdef Terms terms = self.model.terms
        for j in range(self.size):
            self.trial[j] = theta[j] + length * self.step[j]
        if terms.lower:
            for j in range(self.size):
                self.trial[j] = min(max(self.trial[j], terms.lower[j]), terms.upper[j])

    cdef int evaluate_trial(self) except -1 nogil:
        cdef Py_ssize_t j
        cdef Terms terms = self.model.terms
        cdef double pulls[BATCH]
        cdef Py_ssize_t first = 0, count
        self.model.loss.value_and_gradient(self.trial, &self.trial_loss, self.trial_gradient)
        self.trial_objective = self.trial_loss
        while first < self.size:
            count = min(BATCH, self.size - first)
            for j in range(count):
                pulls[j] = terms.ridge[first + j] * self.trial[first + j]
                self.trial_gradient[first + j] += pulls[j]
            self.trial_objective += 0.5 * dot(pulls, self.trial + first, count)
            if terms.lasso:
                for j in range(count):
                    pulls[j] = fabs(self.trial[first + j])
                self.trial_objective += dot(pulls, terms.lasso + first, count)
            first += count
        return 0

    cdef double search(self, const double* theta, double decrement, double length) except -1 nogil:
        """Find a length at which the objective has fallen and its slope has eased, or return 0.

        Each try is where the tangents at the two ends of the bracket meet. That is the kink which an outlier makes
        when a step carries it across the boundary; a step that stopped short of it would only meet it again.
        """
        cdef double low = 0, low_rise = 0, low_slope = -decrement
        cdef double high = INFINITY, high_rise = INFINITY, high_slope = INFINITY, rise, slope
        cdef int attempt, n_noisy = 0
        self.blocked = False
        for attempt in range(60):
            self.place_trial(theta, length)
            self.evaluate_trial()
            rise, slope = self.trial_objective - self.objective, self.slope_at_trial()
            if rise <= ROUNDING * self.objective - 1e-3 * length * decrement:
                if high == INFINITY or slope > -0.9 * decrement or attempt > 10:
                    return length
                low, low_rise, low_slope = length, rise, slope
            elif length > 1:
                length = 1
                continue
            elif max(rise, length * decrement) < NOISY * self.objective:  # the slope is then the better witness
                if slope <= 0.5 * decrement:
                    return length
                n_noisy += 1
                if n_noisy > 4:
                    break
                length *= decrement / (decrement + slope)
                continue
            else:
                high, high_rise, high_slope, self.blocked = length, rise, slope, True
            if high_slope > 1e3 * decrement:
                # Short of the kink the rise is exponential. This is where its slope has eased to the decrement.
                length = high - high_rise / high_slope * log(high_slope / decrement)
                if low < length < high:
                    continue
            length = (high_rise - low_rise + low_slope * low - high_slope * high) / (low_slope - high_slope)
            if not low < length < high:
                length = 0.5 * (low + high) if low else 1e-4 * high
        return 0

    cdef double slope_at_trial(self) noexcept nogil:
        cdef double slope = dot(self.trial_gradient, self.step, self.size)
        cdef Py_ssize_t j
        for j in range(self.size if self.model.terms.lasso else 0):
            if self.trial[j] == 0:
                slope -= self.model.terms.lasso[j] * fabs(self.step[j])
            else:
                slope += self.model.terms.lasso[j] * (self.step[j] if self.trial[j] > 0 else -self.step[j])
        return slope

    cdef void accept_trial(self, double* theta) noexcept nogil:
        copy(theta, self.trial, self.size)
        self.gradient, self.trial_gradient = self.trial_gradient, self.gradient
        self.objective, self.loss_value = self.trial_objective, self.trial_loss

    cdef void learn_and_accept(self, double* theta) noexcept nogil:
        cdef Py_ssize_t j
        if self.model.price > 1.5:
            for j in range(self.size):
                self.step[j] = self.trial[j] - theta[j]
                self.gradient[j] = self.trial_gradient[j] - self.gradient[j]
            self.model.learn(self.step, self.gradient)
        self.accept_trial(theta)

    cdef int finish(self, double* theta, bint trusted) noexcept nogil:
        """Take the last step unchecked, if the model is too close to the true Hessian for it to overshoot."""
        cdef Py_ssize_t j
        if trusted:
            for j in range(self.size):
                self.loss_value += (self.gradient[j] - self.model.terms.ridge[j] * theta[j]) * self.step[j]
            self.loss_value += 0.5 * self.decrement
            self.place_trial(theta, 1)
            copy(theta, self.trial, self.size)
        return CONVERGED
