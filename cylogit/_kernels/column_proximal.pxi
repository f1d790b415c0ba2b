# Linear solves on the face of a working set: conjugate gradients, and a Cholesky factor where they are slow.

cdef enum:
    LARGEST_DIRECT_FACE = 2000
    FREE_ITERATIONS = 5  # a run of conjugate gradients takes about this many, even with an old factor to help
    ROUGH_ITERATIONS = 8

cdef const double LAST_STEP = 3  # a step that gains more than this many times the accuracy is not the last
cdef const double PINNING = 1e13  # times the noise, so a thousand times the objective


cdef void face_task(void* model, Py_ssize_t task, int worker) noexcept nogil:
    (<ColumnProximal> model).fill_stripe(task, worker)


cdef class ColumnProximal(ColumnDescent):
    """A factor is bought once the iterations that it could have saved have cost as much. In later steps, and on faces
    that have grown since, it serves as their preconditioner."""
    cdef double* remainder
    cdef double* search
    cdef double* gathered
    cdef double* face_matrix
    cdef double* spare
    cdef Py_ssize_t capacity, first_stripe, n_step_products
    cdef double wasted  # work since the last factor
    cdef double largest_penalty  # the lasso's, on one parameter
    cdef double hidden  # what the slopes seen so far could gain together, of parameters under a ridge
    cdef bint needs_factor  # iterations have fallen short on this set, and would again
    cdef bint was_slow  # descent was, in the last round

    def __init__(self, ColumnLoss loss, ridge, lasso, lower, upper):
        ColumnDescent.__init__(self, loss, ridge, lasso, lower, upper)
        self.remainder = self.zeros(3 * self.size)
        self.search, self.gathered = self.remainder + self.size, self.remainder + 2 * self.size

    cdef int minimise_model(self) except -1 nogil:
        """The next model will differ, so this one is worth solving to the end only if its step is the last."""
        cdef double gain
        cdef int n_rounds
        cdef bint solved = False
        self.n_step_products = 0
        for n_rounds in range(MOST_ROUNDS):
            gain = self.descend(self.candidates, self.n_candidates) + self.shift_classes()
            if gain == 0 or (solved and gain <= self.negligible(self.gained)):
                break
            if self.was_slow:
                self.was_slow = False
            elif gain > 0.3 * self.accuracy:
                self.was_slow = not self.descend_while_quick(gain, 0.6)
                if not (self.was_slow or self.is_last() or self.needs_factor):
                    break
            solved = self.settle_face()
            if self.is_last() and not self.rough:
                return self.leave_nothing_hidden()
            if self.gained > 100 * self.accuracy and (self.rough or n_rounds) or self.rough and n_rounds >= 2:
                break
        return 0

    cdef inline bint is_last(self) noexcept nogil:
        return self.gained <= LAST_STEP * self.accuracy

    cdef int leave_nothing_hidden(self) except -1 nogil:
        """Go on until no candidate's slope could gain much, or the step has gained too much to be the last.

        Only the parameters that want off their walls take a step of descent. Moving the others would drown a faint
        slope along nearly equal columns.
        """
        cdef Py_ssize_t i, j, n_entering
        cdef double slope
        cdef bint is_done
        cdef int n_rounds
        for n_rounds in range(MOST_ROUNDS):
            self.n_face = self.n_candidates
            memcpy(self.face, self.candidates, self.n_face * sizeof(Py_ssize_t))
            self.list_columns()
            self.pull_face(self.slopes)
            n_entering, is_done, self.hidden, self.largest_penalty = 0, True, 0, self.find_largest_penalty()
            for i in range(self.n_candidates):
                j = self.candidates[i]
                slope = self.downhill(j, self.point[j], self.gradient[j] + self.slopes[i] + self.restoring(j))
                if self.could_gain(j, slope):
                    is_done, self.face[n_entering] = False, j
                    n_entering += not self.is_free(j)
            if is_done:
                return 0
            if n_entering:
                self.descend(self.face, n_entering)
            self.needs_factor |= n_rounds == MOST_ROUNDS // 4
            self.settle_face()
            self.shift_classes()
            if not self.is_last():
                return 0
        self.damped = True
        return 0

    cdef double find_largest_penalty(self) noexcept nogil:
        cdef Py_ssize_t i
        cdef double largest = 0
        for i in range(self.n_candidates):
            largest = max(largest, self.terms.lasso[self.candidates[i]] * fabs(self.point[self.candidates[i]]))
        return largest

    cdef bint could_gain(self, Py_ssize_t j, double slope) noexcept nogil:
        """Whether this slope matters along a direction that is flat but for the penalty, as nearly equal columns make.
        Iterations are slow to find those. Under a ridge, the gains add up to the model's duality gap."""
        cdef double lasso = self.terms.lasso[j], held, largest
        cdef double most = 0.5 * slope * slope / (self.terms.ridge[j] + 1e-13 * self.diagonal[j] + 1e-300)
        if slope < lasso:  # it can then only give up what it holds or, from zero, take over what another does
            held, largest = fabs(self.point[j]), self.largest_penalty / lasso
            # Huge values in its column keep it next to zero until another moves with it.
            if held == 0 or self.diagonal[j] * largest * largest > PINNING * self.noise:
                held = largest
            most = min(most, slope * held)
        if j >= self.first_intercept or slope == 0:
            return False
        self.hidden += most if self.terms.ridge[j] > 0 else 0.0
        return max(most, 0.5 * self.hidden) > LAST_STEP * max(self.accuracy, self.noise)

    cdef double negligible(self, double total) noexcept nogil:
        return max((0.1 if self.rough else 0.01) * total, 0.05 * self.accuracy)

    cdef bint sharpen(self) noexcept nogil:
        self.needs_factor = True
        return False

    cdef int face_direction(self) except -1 nogil:
        cdef Py_ssize_t size = self.n_face
        cdef double product_work = 2 * self.listed.work + 4 * self.state_size + 20 * size
        cdef double price = self.listed.work * size / (2 if self.sweep.sparse else 6) + factor_work(size)
        self.shrink_factor()
        self.is_direct = self.is_factor_fresh and self.n_factored == size
        if self.is_direct:
            return self.solve_with_factor()
        product_work += 0.5 * self.n_factored * self.n_factored
        if size > LARGEST_DIRECT_FACE or (self.rough and not self.needs_factor):
            self.conjugate_gradients(ROUGH_ITERATIONS if self.rough else 500, product_work)
            return 0
        # Walls can make short runs follow each other without end.
        if (not self.needs_factor and price > FREE_ITERATIONS * product_work
                and self.n_step_products < 30 + price / product_work
                and self.conjugate_gradients(FREE_ITERATIONS + (price - self.wasted) / product_work, product_work)):
            return 0
        self.fill_face_matrix()
        self.factor_face(self.face_matrix, size, NULL, NULL)
        self.wasted, self.is_direct = 0, True
        return self.solve_with_factor()

    cdef int fill_face_matrix(self) except -1 nogil:
        """Its upper triangle, in stripes of four rows."""
        cdef Py_ssize_t size = self.n_face, n_stripes = (size + 3) // 4
        cdef Py_ssize_t wave = 8 + <Py_ssize_t> (WORK_OF_A_WAVE / (4 * self.listed.work + 1))
        if size >= self.capacity:
            with gil:
                self.capacity = min(2 * size, self.size, LARGEST_DIRECT_FACE) + 1
                self.cholesky, self.face_matrix = Cholesky(self.capacity), self.zeros(self.capacity * self.capacity)
                self.spare = self.spare or self.zeros(self.sweep.n_threads * 4 * self.pitch)
        self.first_stripe = 0
        while self.first_stripe < n_stripes:
            run_parts(face_task, <void*> self, min(wave, n_stripes - self.first_stripe),
                      self.sweep.threads_for(self.listed.work * size / 6))
            self.first_stripe += wave
            self.loss.pulse.beat(4 * min(wave, n_stripes) * self.listed.work)
        return 0

    cdef void fill_stripe(self, Py_ssize_t task, int worker) noexcept nogil:
        cdef Py_ssize_t i, e, k, size = self.n_face, first = 4 * (self.first_stripe + task), start, end = 0
        cdef Py_ssize_t count = min(4, size - first)
        cdef double* spare = self.spare + worker * 4 * self.pitch
        cdef double* row
        clear(self.face_matrix + first * size, count * size)
        for k in range(self.n_outputs):
            start, end = max(end, first), end + self.listed.lengths[k]
            if start < end:
                for i in range(count):
                    self.weigh_column(first + i, k, spare + i * self.pitch)
                add_cross_products(spare, self.pitch, count, self.listed.columns + start, end - start,
                                   self.face_matrix + first * size + start, size)
        for i in range(first, first + count):
            row = self.face_matrix + i * size
            self.center(row)
            row[i] = self.diagonal[self.face[i]] + self.stiffness[self.face[i]]

    cdef void weigh_column(self, Py_ssize_t e, Py_ssize_t output, double* out) noexcept nogil:
        """The change in an output's residuals for a unit step in the face's parameter e."""
        cdef Py_ssize_t i, k = self.output_of(self.face[e])
        cdef double mean = self.means[self.face[e]]
        for i in range(self.n_rows):
            out[i] = -mean
        column_add(self.listed.columns[e], 1, out)
        if k == output:
            for i in range(self.n_rows):
                out[i] *= self.own[k * self.pitch + i]
        else:
            for i in range(self.n_rows):
                out[i] *= (-weight_of(&self.set.rows, i) * self.shares[k * self.pitch + i]
                           * self.shares[output * self.pitch + i])

    cdef void precondition(self, const double* values, double* out) noexcept nogil:
        """The factor for the parameters that it covers, and the diagonal for the others."""
        cdef Py_ssize_t i, count = 0
        for i in range(self.n_face):
            out[i] = values[i] / (self.diagonal[self.face[i]] + self.stiffness[self.face[i]] + 1e-300)
        if self.n_factored:
            for i in range(self.n_face):
                if count < self.n_factored and self.factored[count] == self.face[i]:
                    self.gathered[count], count = values[i], count + 1
            self.cholesky.solve(self.gathered, self.noise)
            for i in range(self.n_face - 1, -1, -1):
                if count and self.factored[count - 1] == self.face[i]:
                    out[i], count = self.gathered[count - 1], count - 1

    cdef double cost_of_walls(self) noexcept nogil:
        """Roughly what the model loses if the parameters that the direction carries past a wall stop there."""
        cdef Py_ssize_t i
        cdef double cost = 0, beyond
        for i in range(self.n_face):
            beyond = self.point[self.face[i]] + self.direction[i] - self.wall(i)
            if beyond * self.direction[i] > 0:
                cost += 0.5 * self.diagonal[self.face[i]] * beyond * beyond
        return cost

    cdef bint hides_nothing(self) noexcept nogil:
        cdef Py_ssize_t i
        self.hidden = 0
        for i in range(self.n_face):
            if self.could_gain(self.face[i], 1.2 * fabs(self.remainder[i])):  # with room for rounding and walls
                return False
        return True

    cdef int conjugate_gradients(self, double budget, double product_work) except -1 nogil:
        """Returns 0 if they ran out of iterations."""
        cdef Py_ssize_t i, iteration, size = self.n_face
        cdef double norm = 0, old_norm, length, curvature, gain, total = 0, recent = 0
        clear(self.direction, size)
        copy(self.remainder, self.slopes, size)
        for iteration in range(<Py_ssize_t> budget):
            self.precondition(self.remainder, self.change)
            old_norm, norm = norm, dot(self.change, self.remainder, size)
            for i in range(size):
                self.search[i] = (norm / old_norm * self.search[i] if iteration else 0.0) - self.change[i]
            curvature = self.multiply(self.search, self.product)
            if not curvature > 0:
                return 1
            length = norm / curvature
            add_scaled(self.direction, length, self.search, size)
            add_scaled(self.remainder, length, self.product, size)
            self.loss.pulse.beat(product_work)
            self.n_step_products += 1
            self.wasted += product_work * (iteration >= FREE_ITERATIONS)
            gain = 0.5 * length * norm
            total += gain
            if self.cost_of_walls() > total:  # the face is the wrong one
                return 1
            recent = 0.5 * recent + gain
            # The longer it has run, the less another iteration is likely to bring.
            if iteration >= 1 and recent <= (1 + iteration / 4.0) * self.negligible(max(total, self.gained)) and (
                    self.gained + total > LAST_STEP * self.accuracy or self.hides_nothing()):
                return 1
        return 0


cdef void add_cross_products(const double* four, Py_ssize_t pitch, Py_ssize_t count, const Column* columns,
                             Py_ssize_t n_columns, double* out, Py_ssize_t out_pitch) noexcept nogil:
    """out[i, e] += four[i] . columns[e], for the first `count` of four padded vectors."""
    cdef Py_ssize_t e = 0, i, j, row, first = 0, end
    cdef const double* three[3]
    cdef vec sums[4][3]
    if columns[0].columns or n_columns == 1:
        for e in range(n_columns):
            for i in range(count):
                out[i * out_pitch + e] += column_dot(columns[e], four + i * pitch)
        return
    while e < n_columns:
        for j in range(3):
            three[j] = columns[min(e + j, n_columns - 1)].values
            for i in range(4):
                sums[i][j] = splat(0)
        for row in range(pitch // LANES):
            for i in range(4):
                for j in range(3):
                    sums[i][j] += load(four + i * pitch + row * LANES) * load(three[j] + row * LANES)
        for i in range(4):
            for j in range(3):
                if i < count and e + j < n_columns:
                    out[i * out_pitch + e + j] += lane_sum(sums[i][j])
        e += 3
