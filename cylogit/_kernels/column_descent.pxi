# The quadratic model on a working set, without a stored Hessian, and coordinate descent on it.

cdef const double FARTHEST = 5  # a change in a margin


cdef void curvature_task(void* model, Py_ssize_t part, int worker) noexcept nogil:
    (<ColumnDescent> model).curvature_part(part)


cdef void moments_task(void* model, Py_ssize_t part, int worker) noexcept nogil:
    (<ColumnDescent> model).moments_part(part)


cdef void curve_step(void* model, Py_ssize_t first, Py_ssize_t count, Py_ssize_t part) noexcept nogil:
    (<ColumnDescent> model).curve(first, count, part)


cdef class ColumnDescent(Proximal):
    """With dz the step's change in a row's margins and w its weight, the state is the change in its residuals:
    w p (1 - p) dz for two classes, and w p_k (dz_k - p'dz) for more. Then H step = A' state.

    For each output, the columns are taken as centered under its curvature. That parts them from the intercept without
    filling in sparse ones. Parameters are listed output by output, so each output's intercept ends its run.
    """
    cdef ColumnLoss set
    cdef ColumnSweep sweep
    cdef Listing listed  # the face
    cdef Py_ssize_t n_rows, n_outputs, pitch, first_intercept
    cdef double* own  # these three are (n_outputs, pitch): the curvature of each margin, p_k and 1 / (1 - p_k)
    cdef double* shares
    cdef double* boosts
    cdef double* total_curvature  # of each output
    cdef double* means
    cdef double* centered_gradient
    cdef bint is_timid
    cdef double energies[MOST_PARTS]
    # Descent takes one output at a time. What it owes the others, and the means, is settled afterwards.
    cdef double* residuals  # that output's part of the state, less `owed` times its curvature
    cdef const double* curvature
    cdef double owed, residual_total
    cdef double* spilled  # the open output's state is too high by p_k times this
    cdef Py_ssize_t* revisited

    def __init__(self, ColumnLoss loss, ridge, lasso, lower, upper):
        cdef Py_ssize_t K = loss.n_outputs, pitch = loss.set.pitch, size = loss.size
        self.set_up(loss, ridge)
        self.hold_walls(lasso, lower, upper)
        self.set, self.sweep, self.listed = loss, loss.sweep, Listing(loss.set)
        self.n_rows, self.n_outputs, self.pitch = loss.rows.count, K, pitch
        self.first_intercept = size - K * loss.intercept
        self.price, self.doubt, self.iterative = 1, 3, True
        self.hold_vectors(K * pitch)
        self.own, self.means = self.zeros(K * pitch), self.zeros(4 * size + K)
        self.centered_gradient, self.stiffness = self.means + size, self.means + 2 * size
        self.revisited, self.total_curvature = <Py_ssize_t*> (self.means + 3 * size), self.means + 4 * size
        if K > 1:
            self.shares, self.boosts, self.spilled = self.zeros(K * pitch), self.zeros(K * pitch), self.zeros(pitch)

    def expected_residuals(self):
        """(n, n_outputs), as the model expects them after the last step that it found."""
        return self.set.residuals + np.asarray(<double[:self.n_outputs, :self.pitch]> self.state)[:, :self.n_rows].T

    cdef int refresh(self, const double* theta, const double* gradient) except -1 nogil:
        cdef Py_ssize_t i, k
        self.theta, self.gradient, self.set.rows.caution = theta, gradient, self.caution
        # A tempered row's margin moves far less than its values suggest, so it would seem to forbid any step.
        self.is_timid = (self.rough or self.caution) and not self.set.rows.temper
        run_parts(curvature_task, <void*> self, MOST_PARTS, self.sweep.threads_for(10.0 * self.state_size))
        for k in range(self.n_outputs):
            self.total_curvature[k] = sum_of(self.own + k * self.pitch, self.n_rows) + 1e-300
        self.list_candidates()
        run_parts(moments_task, <void*> self, MOST_PARTS, self.sweep.threads_for(self.sweep_work))
        self.exact, self.stiffest = True, 0
        for i in range(self.n_candidates):
            if not isfinite(self.diagonal[self.candidates[i]]):
                return NOT_FINITE
            self.stiffest = max(self.stiffest, self.diagonal[self.candidates[i]])
        return CONVERGED

    cdef void curvature_part(self, Py_ssize_t part) noexcept nogil:
        cdef Py_ssize_t i, k, K = self.n_outputs, pitch = self.pitch
        cdef Py_ssize_t first = self.n_rows * part // MOST_PARTS, end = self.n_rows * (part + 1) // MOST_PARTS
        cdef const Rows* rows = &self.set.rows
        cdef double share, others, rest
        if K == 1:
            for i in range(first, end):
                self.own[i] = weight_of(rows, i) * binary_curvature(rows.curvature[i], rows.caution)
        for i in range(first, end if K > 1 else first):
            others = 1e-100
            for k in range(K):
                share = self.shares[k * pitch + i] = curvature_of(rows, i, k)
                others += share if share < 0.9 else 0.0
            for k in range(K):
                share = self.shares[k * pitch + i]
                rest = 1 - share if share < 0.9 else others  # which would cancel
                self.own[k * pitch + i], self.boosts[k * pitch + i] = weight_of(rows, i) * share * rest, 1 / rest

    cdef void list_candidates(self) noexcept nogil:
        """Only parameters that are off zero or pulled off it take part. Others can join at the next step."""
        cdef Py_ssize_t feature, j, k, count, K = self.n_outputs
        cdef Py_ssize_t* wanted = self.revisited
        for feature in range(self.set.width):
            count = 0
            for j in range(feature * K, (feature + 1) * K):
                wanted[j] = self.theta[j] != 0 or fabs(self.gradient[j]) >= 0.98 * self.terms.lasso[j]
                count += wanted[j]
            for k in range(K if 2 * count >= K else 0):  # a shift of all its classes may pay
                wanted[feature * K + k] = True
        self.listed.empty()
        for k in range(K):
            for feature in range(self.set.width):
                if wanted[feature * K + k]:
                    self.candidates[self.listed.count] = feature * K + k
                    self.listed.append(feature, k)
        self.n_candidates, self.sweep_work = self.listed.count, 2 * self.listed.work + 4 * self.state_size

    cdef void moments_part(self, Py_ssize_t part) noexcept nogil:
        """A rare column has little curvature, and a step that trusts it overshoots. So while the fit is timid, each
        parameter is stiffened until its own slope would move no margin by much more than FARTHEST."""
        cdef Py_ssize_t i, j, k
        cdef Moments moments
        cdef double slope
        for i in range(self.listed.boundary(part, MOST_PARTS), self.listed.boundary(part + 1, MOST_PARTS)):
            j = self.candidates[i]
            k = self.output_of(j)
            moments = column_moments(self.listed.columns[i], self.own + k * self.pitch)
            self.means[j] = moments.total / self.total_curvature[k] if j < self.first_intercept < self.size else 0.0
            self.diagonal[j] = max(moments.square - moments.total * self.means[j], 1e-13 * moments.square)
            self.centered_gradient[j], self.stiffness[j] = self.gradient[j], self.terms.ridge[j]
            if self.set.intercept:
                self.centered_gradient[j] -= self.means[j] * self.gradient[self.first_intercept + k]
            if self.is_timid and moments.magnitude > 0:
                slope = self.downhill(j, self.theta[j], self.centered_gradient[j])
                self.stiffness[j] += slope / FARTHEST * (moments.square / moments.magnitude)

    cdef inline Py_ssize_t output_of(self, Py_ssize_t j) noexcept nogil:
        return j % self.n_outputs if self.n_outputs > 1 else 0

    cdef inline Column column_of(self, Py_ssize_t j) noexcept nogil:
        return self.set.set.columns[j // self.n_outputs if self.n_outputs > 1 else j]

    cdef int find_step(self, const double* theta, const double* gradient, double accuracy,
                       double* step) except -1 nogil:
        cdef Py_ssize_t i, j
        Proximal.find_step(self, theta, self.centered_gradient, accuracy, step)
        for i in range(self.n_candidates if self.set.intercept else 0):
            j = self.candidates[i]
            step[self.first_intercept + self.output_of(j)] -= self.means[j] * step[j]
        return 0

    cdef void shift(self, Py_ssize_t first, double amount) noexcept nogil:
        cdef Py_ssize_t k
        Proximal.shift(self, first, amount)
        for k in range(self.n_outputs if self.set.intercept else 0):
            self.point[self.first_intercept + k] += amount * self.means[first + k]

    cdef double descend(self, const Py_ssize_t* which, Py_ssize_t count) noexcept nogil:
        cdef Py_ssize_t k, first, end = 0, K = self.n_outputs
        cdef double gain = 0, run_gain
        for k in range(K):
            first, end = end, end if K > 1 else count
            while end < count and self.output_of(which[end]) == k:
                end += 1
            self.open_output(k)
            run_gain = Proximal.descend(self, which + first, end - first)
            self.revisit(which + first, end - first, run_gain)
            self.close_output(k)
            gain += run_gain
        if K > 1:
            clear(self.spilled, self.n_rows)
            for k in range(K - 1, -1, -1):  # each has yet to take up the spills of those after it
                self.take_up_spills(k)
                add_scaled(self.spilled, 1, self.trial_state + k * self.pitch, self.n_rows)
            clear(self.spilled, self.n_rows)
        return gain

    cdef void take_up_spills(self, Py_ssize_t k) noexcept nogil:
        cdef Py_ssize_t i
        for i in range(self.n_rows):
            self.state[k * self.pitch + i] -= self.shares[k * self.pitch + i] * self.spilled[i]

    cdef void open_output(self, Py_ssize_t k) noexcept nogil:
        self.residuals, self.curvature, self.owed = self.state + k * self.pitch, self.own + k * self.pitch, 0
        if self.n_outputs > 1:
            self.take_up_spills(k)
            copy(self.trial_state + k * self.pitch, self.residuals, self.n_rows)
        self.residual_total = sum_of(self.residuals, self.n_rows) if self.set.intercept else 0.0

    cdef void close_output(self, Py_ssize_t k) noexcept nogil:
        """A change c in this output's residual changes that of each other output l by -p_l times its spill,
        c / (1 - p_k). The trial state keeps the spills."""
        cdef Py_ssize_t i
        cdef double* spill = self.trial_state + k * self.pitch
        add_scaled(self.residuals, self.owed, self.curvature, self.n_rows)
        if self.n_outputs > 1:
            for i in range(self.n_rows):
                spill[i] = (self.residuals[i] - spill[i]) * self.boosts[k * self.pitch + i]
            add_scaled(self.spilled, 1, spill, self.n_rows)

    cdef void push(self, Py_ssize_t j, double amount) noexcept nogil:
        if j < self.first_intercept:
            column_add_scaled(self.column_of(j), amount, self.curvature, self.residuals)
            self.owed -= amount * self.means[j]
        else:
            self.owed += amount
            self.residual_total += amount * self.diagonal[j]

    cdef double pull(self, Py_ssize_t j) noexcept nogil:
        if j >= self.first_intercept:
            return self.residual_total
        return column_dot(self.column_of(j), self.residuals) + self.means[j] * (
            self.owed * self.total_curvature[self.output_of(j)] - self.residual_total)

    cdef double diagonal_at(self, Py_ssize_t j) noexcept nogil:
        return self.diagonal[j]

    cdef void revisit(self, const Py_ssize_t* which, Py_ssize_t count, double gain) noexcept nogil:
        """Go back to the short columns that gained most for their length, as `change` records. Rare words that share
        a few rows settle slowly, but at almost no cost."""
        cdef Py_ssize_t i, n_listed = 0
        cdef double length, listed_length = 0, total_length = 1, round_gain, budget
        if not self.sweep.sparse or gain == 0:
            return
        for i in range(count):
            total_length += 20 + self.column_of(which[i]).count
        for i in range(count):
            length = 20 + self.column_of(which[i]).count
            if self.change[i] * total_length > 4 * gain * length:
                self.revisited[n_listed], n_listed, listed_length = which[i], n_listed + 1, listed_length + length
        budget = 0.3 * total_length
        while n_listed and budget > listed_length:
            budget, round_gain = budget - listed_length, 0
            for i in range(n_listed):
                round_gain += self.move_one(self.revisited[i])
            self.gained += round_gain
            if round_gain * total_length < 0.1 * gain * listed_length:
                break

    cdef void list_face(self) noexcept nogil:
        Proximal.list_face(self)
        self.list_columns()

    cdef void list_columns(self) noexcept nogil:
        cdef Py_ssize_t i, k
        self.listed.empty()
        for i in range(self.n_face):
            k = self.output_of(self.face[i])
            self.listed.append(self.face[i] // self.n_outputs if self.n_outputs > 1 else self.face[i], k)

    cdef void pull_face(self, double* out) noexcept nogil:
        self.sweep.backward(self.listed, out)
        self.sweep.run(self.state)
        self.center(out)

    cdef double push_face(self, const double* vector, double* out) noexcept nogil:
        cdef Py_ssize_t i, k, last = -1
        cdef double* amounts = self.listed.values
        copy(amounts, vector, self.n_face)
        for k in range(self.n_outputs if self.set.intercept else 0):
            last += self.listed.lengths[k]
            for i in range(last + 1 - self.listed.lengths[k], last):
                amounts[last] -= self.means[self.face[i]] * vector[i]
        clear(self.energies, MOST_PARTS)
        self.sweep.forward(self.listed, amounts, curve_step, <void*> self)
        if out:
            self.sweep.backward(self.listed, out)
        self.sweep.run(self.trial_state)
        if out:
            self.center(out)
        return sum_of(self.energies, MOST_PARTS)

    cdef void center(self, double* products) noexcept nogil:
        """Turn products with the face's columns into products with the centered ones."""
        cdef Py_ssize_t i, k, last = -1
        for k in range(self.n_outputs if self.set.intercept else 0):
            last += self.listed.lengths[k]
            for i in range(last + 1 - self.listed.lengths[k], last):
                products[i] -= self.means[self.face[i]] * products[last]

    cdef void curve(self, Py_ssize_t first, Py_ssize_t count, Py_ssize_t part) noexcept nogil:
        """Turn these rows' dz into the change in their residuals, and tally the product of the two."""
        cdef double moves[BATCH]
        cdef Py_ssize_t i, k, end = first + count, K = self.n_outputs
        cdef const double* weight
        cdef const double* scales
        cdef double* values
        cdef double energy = 0
        while first < end:
            count = min(BATCH, end - first)
            weight = self.set.rows.weight + first if self.set.rows.weight and K > 1 else &ONES[0]
            if K > 1:
                self.subtract_mean(first, count)
                self.subtract_mean(first, count)  # what rounding left of it is all that a class near 1 would see
            for k in range(K):
                values = self.trial_state + k * self.pitch + first
                scales = (self.shares if K > 1 else self.own) + k * self.pitch + first
                for i in range(count):
                    moves[i], values[i] = values[i], weight[i] * scales[i] * values[i]
                energy += dot(moves, values, count)
            first += count
        self.energies[part] += energy

    cdef void subtract_mean(self, Py_ssize_t first, Py_ssize_t count) noexcept nogil:
        """dz -= p'dz."""
        cdef double means[BATCH]
        cdef Py_ssize_t i, k
        clear(means, BATCH)
        for k in range(self.n_outputs):
            for i in range(count):
                means[i] += self.shares[k * self.pitch + first + i] * self.trial_state[k * self.pitch + first + i]
        for k in range(self.n_outputs):
            add_scaled(self.trial_state + k * self.pitch + first, -1, means, count)
